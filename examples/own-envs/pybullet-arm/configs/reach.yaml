urdf: assets/arm.urdf
timestep: 0.0125
substeps: 4
max_steps: 40
max_speed: 2.0  # rad/s
tolerance: 0.05  # m
home: [-0.8, 1.6]
target:
  radius: [0.3, 0.55]
  angle: [-1.2, 1.2]
