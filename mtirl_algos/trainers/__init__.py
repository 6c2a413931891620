"""The extensions of imitation's trainers."""

from mtirl_algos.extras import require

require("imitation", "The trainers need")
