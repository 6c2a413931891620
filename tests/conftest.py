from importlib.util import find_spec

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# The plain install has no torch.
collect_ignore = [] if find_spec("imitation") else ["trainers", "experiments/test_adversarial.py"]
