import pytest

from rewardsmith.api.inputs import resolve


@pytest.mark.parametrize(
    ("settings", "keep_kernels", "memory_gb"),
    [
        ({}, False, 4),
        ({"sim": "warp"}, True, 4),
        ({"env": "mjlab:Cartpole"}, True, 4),
        ({"sim": "warp", "device": "cuda"}, True, 16),
        ({"sim": "warp", "device": "cuda", "sandbox": {"keep_kernels": False, "memory_gb": 4}}, False, 4),
    ],
)
def test_the_sandbox_suits_the_simulator_unless_the_task_says_otherwise(settings, keep_kernels, memory_gb):
    with resolve("cheetah-run", settings) as resolved:
        assert (resolved.task.sandbox.keep_kernels, resolved.task.sandbox.memory_gb) == (keep_kernels, memory_gb)
