"""Error measures and reference fits for the experiments of the NMCA and LTS-lasso papers."""

import numpy as np
from sklearn.linear_model import lars_path

import streamfit
from streamfit import streams
from streamfit.sparse.kernels.influence import MEASURES

# By name: the stream class of a test function, and its number of basis functions.
FUNCTIONS = {
    "A": (streams.Curve, 10),
    "B": (streams.Curve, 15),
    "C": (streams.Surface, 20),
    "D": (streams.Surface, 20),
}
OVERLAPS = 2 * np.sqrt(2) ** np.arange(13)


def compute_ellipsoid_ratios(draw_count, model, **noise):
    """Return, for each draw, the model's coefficient error divided by that of least squares."""
    ratios = []
    for seed in range(draw_count):
        stream = streams.PaperEllipsoid(seed=seed, **noise)
        squares, fitted = stream.arrays().X ** 2, model.clone()
        fitted.learn_many(squares)
        estimate = -np.array(list(fitted.normal.values())) / fitted.offset
        least_squares = np.linalg.lstsq(squares, np.ones(len(squares)))[0]
        errors = np.linalg.norm(np.array([estimate, least_squares]) - stream.coefficients, axis=1)
        ratios.append(errors[0] / errors[1])
    return np.array(ratios)


def evaluate_gaussian_basis(X, basis, overlap):
    """Return each basis function at each row of `X`, with its variance scaled by `overlap`."""
    scaled = (np.clip(X, basis.lowest, basis.highest)[:, None] - basis.centers) / basis.widths
    return np.exp(-(scaled**2).sum(axis=2) / (2 * overlap))


def fit_reference_lasso(X, y, row_mask, n_basis):
    """Return the predictor of scikit-learn's lasso on the rows in `row_mask`.

    It uses the centers of `fit_lts_lasso`, and the penalty and overlap ν that minimize GCV.
    """
    basis = streamfit.fit_lts_lasso(X, y, n_basis, overlap=1.0).basis
    row_count, target, fits = row_mask.sum(), y[row_mask] - y[row_mask].mean(), []
    for overlap in OVERLAPS:
        terms = evaluate_gaussian_basis(X[row_mask], basis, overlap)
        center, scale = terms.mean(axis=0), terms.std(axis=0)
        path = lars_path((terms - center) / scale, target, method="lasso")[2].T / scale
        squares = ((target - path @ (terms - center).T) ** 2).sum(axis=1)
        gcv = squares / (row_count - 1 - np.count_nonzero(path, axis=1)) ** 2
        weights = path[gcv.argmin()]
        fits.append((gcv.min(), overlap, y[row_mask].mean() - center @ weights, weights))
    _, overlap, intercept, weights = min(fits, key=lambda fit: fit[0])
    return lambda X_new: intercept + evaluate_gaussian_basis(X_new, basis, overlap) @ weights


def fit_predictors(X, y, outlier, n_basis):
    """Yield the oracle lasso (inliers only), the plain lasso, then LTS-lasso with each measure."""
    yield fit_reference_lasso(X, y, ~outlier, n_basis)
    yield fit_reference_lasso(X, y, np.ones(len(y), dtype=bool), n_basis)
    for measure in MEASURES:
        yield streamfit.fit_lts_lasso(X, y, n_basis, measure).predict


def compute_function_errors(name, rate, draws):
    """Return the median over `draws` of each predictor's MSE against the noise-free function."""
    stream_class, n_basis = FUNCTIONS[name]
    errors = []
    for seed in range(draws):
        data = stream_class(name, outlier_rate=rate, seed=seed).arrays()
        predictors = fit_predictors(data.X, data.y, data.outlier, n_basis)
        errors.append([np.mean((predict(data.X) - data.y_clean) ** 2) for predict in predictors])
    return np.median(errors, axis=0)
