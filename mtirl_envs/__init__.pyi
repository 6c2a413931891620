from .car import TwoFlagCarFixed as TwoFlagCarFixed
from .car import TwoFlagCarVariable as TwoFlagCarVariable
from .convert import as_mdp as as_mdp
from .gridworld import ObjectGridworld as ObjectGridworld
from .layouts import generate_layout as generate_layout
from .mdp import TabularMDP as TabularMDP
from .sampling import ResampleTask as ResampleTask
from .sampling import sample_tasks as sample_tasks
from .tasks import CarTask as CarTask
from .tasks import GridTask as GridTask
from .vector import make_vec as make_vec

def register() -> None: ...
