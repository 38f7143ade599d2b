"""The cases whose algorithm has been changed on purpose since release 0.1.0.

A case that is not listed must reproduce the results of 0.1.0. A listed case must open a file of
0.1.0 with the same counters and the same fit, and continue about as accurately.
"""

import fnmatch

# From a pattern of case names, such as "ARX*", to a description of the change.
ALGORITHM_CHANGES = {
    "Robust*": "the shared noise model",
    "NMCA*": "the shared noise model",
    "LTSLasso*": "the shared noise model, and an LTS search at only some refreshes",
    "Fleet": "the shared noise model",
    "AdaptiveFilter*": "the change detector of the learner, the output guard and offsets",
    "*ARX*": "the prediction-error method, or the noise model of a nested learner",
    "*Despiker": "the recurrence of jumps and levels, and bounded replacements",
}


def has_algorithm_changed(case):
    return any(fnmatch.fnmatchcase(case, pattern) for pattern in ALGORITHM_CHANGES)
