"""The Fredholm benchmark in CUQIpy, which gets the std from 1,000 draws: UNKNOWNS OBSERVATIONS."""

import sys

import cuqi
import fredholm_problem as problem
import numpy as np
from cuqi.distribution import Gaussian
from harness import Report

unknowns, observations = map(int, sys.argv[1:])
cuqi.config.MAX_DIM_INV = max(unknowns, observations, 2000)  # keeps it on its fast, direct path
np.random.seed(0)  # noqa: NPY002
report = Report()
with report.stage("set-up"):
    forward, covariance = problem.matrices(unknowns, observations)
    x = Gaussian(np.zeros(unknowns), cov=covariance)
    y = Gaussian(cuqi.model.LinearModel(forward) @ x, cov=problem.NOISE**2)
    bayes = cuqi.problem.BayesianProblem(y, x).set_data(y=problem.data(observations))
with report.stage("mean"):
    mean = bayes.MAP(disp=False)
with report.stage("std"):
    std = bayes.sample_posterior(1000).std()
print()  # its progress line is left open
report.update(mean=np.asarray(mean), std=np.asarray(std))
report.emit()
