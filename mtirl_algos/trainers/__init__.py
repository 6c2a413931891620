"""The extensions of imitation's trainers."""

from mtirl_algos._runtime.extras import require

require("imitation", "The trainers need")
