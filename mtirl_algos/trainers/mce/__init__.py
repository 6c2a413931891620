"""Maximum causal entropy IRL, with imitation's interfaces."""
