"""Sparse regression problems, and a reference solver for them."""

import numpy as np
from sklearn.linear_model import ElasticNet


def simulate_correlated_batch(seed, n=40, p=4):
    """Return the inputs, the target, and both as a batch with the constant first."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X @ (rng.normal(size=p) * (np.arange(p) % 2)) + rng.normal(0, 0.3, n)
    return X, y, np.vstack([np.ones(n), X.T, y])


def simulate_sparse_rows(n, p, seed=0, outlier_rate=0.1):
    """Return X, y, the true weights (nonzero in columns 1, 4 and 6) and the outlier mask."""
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(n, p)), np.zeros(p)
    weights[[1, 4, 6]] = 3.0, -2.0, 1.5
    outlier = rng.permutation(n) < outlier_rate * n
    return X, X @ weights + 7 + rng.normal(0, 0.1, n) + 25 * outlier, weights, outlier


def fit_reference_elastic_net(X, y, alpha, l1_ratio):
    """Return scikit-learn's weights in the data's units, fitted at unit variance."""
    net = ElasticNet(alpha / y.std(), l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5)
    return net.fit(X / X.std(axis=0), y / y.std()).coef_ * y.std() / X.std(axis=0)
