class RenderMaterial:
    def __init__(self, **settings):
        raise RuntimeError("failed to find a rendering device")
