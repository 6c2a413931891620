"""Priors, the posterior's mode and mean, empirical Bayes, standard errors and mixtures."""
