from .car import TwoFlagCarFixed as TwoFlagCarFixed
from .car import TwoFlagCarVariable as TwoFlagCarVariable
from .convert import as_mdp as as_mdp
from .gridworld import ObjectGridworld as ObjectGridworld
from .layouts import generate_layout as generate_layout
from .maze import PointMaze as PointMaze
from .mdp import TabularMDP as TabularMDP
from .robots import CheetahVelocity as CheetahVelocity
from .robots import ReacherGoal as ReacherGoal
from .sampling import ResampleTask as ResampleTask
from .sampling import sample_tasks as sample_tasks
from .tasks import CarTask as CarTask
from .tasks import GoalTask as GoalTask
from .tasks import GridTask as GridTask
from .tasks import VelocityTask as VelocityTask
from .vector import make_vec as make_vec

def register() -> None: ...
