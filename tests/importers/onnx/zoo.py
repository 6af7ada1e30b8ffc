"""Small models as the real converters export them, each with inputs to try."""

import functools
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn import (
    cluster,
    compose,
    datasets,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    naive_bayes,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline
from threadpoolctl import ThreadpoolController

DATA = Path(__file__).parent / "data"
ROWS = 24
#: On so little data, more threads than one only wait for each other.
THREADS = ThreadpoolController()

skl2onnx.update_registered_converter(
    xgboost.XGBClassifier,
    "XGBoostXGBClassifier",
    calculate_linear_classifier_output_shapes,
    convert_xgboost,
    options={"nocl": [True, False], "zipmap": [True, False]},
)


@functools.cache
def table(name):
    """Features and targets, shuffled. The first `ROWS` rows are kept for the test."""
    if name == "species":
        x, y = table("iris")
        return x, np.array(["setosa", "versicolor", "virginica"])[y]
    if name == "counts":  # Whole numbers, so that boosters put thresholds on values that occur.
        x = np.random.default_rng(0).integers(-3, 4, (400, 5)).astype(np.float32)
        return x, (x[:, 0] * x[:, 1] + (x[:, 2] == 0) - x[:, 3] > 0).astype(int)
    if name == "grades":
        x, y = table("counts")
        return x + 3, y
    if name == "incomes":  # Columns in their own units, which meet tiny weights.
        x, y = table("wine")
        return x[:, [0, 6, 12]] * np.float32([1e4, 1e3, 1e2]), y
    if name == "gaps":
        x, y = table("wine")
        return np.where(np.random.default_rng(0).random(x.shape) < 0.15, np.nan, x), y
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    return x[order].astype(np.float32), y[order]


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def logistic():
    return linear_model.LogisticRegression(max_iter=200)


def columns():
    return compose.ColumnTransformer(
        [
            ("scaled", preprocessing.MinMaxScaler(), [0, 1]),
            ("coded", preprocessing.OneHotEncoder(sparse_output=False), [2, 3]),
        ]
    )


def standard_columns():
    return compose.ColumnTransformer(
        [
            ("coded", preprocessing.OneHotEncoder(sparse_output=False), [2]),
            ("imputed", make_pipeline(impute.SimpleImputer(), scaled()), [0, 3]),
            ("ranged", preprocessing.MinMaxScaler(), [1]),
        ],
        remainder="passthrough",
    )


def imputed_columns():
    return compose.ColumnTransformer(
        [
            ("mean", make_pipeline(impute.SimpleImputer(), scaled()), [0, 6, 9]),
            ("median", impute.SimpleImputer(strategy="median"), [1, 10]),
        ]
    )


FEW = {"n_estimators": 7, "max_depth": 3, "random_state": 0}
BOOSTED = {**FEW, "n_jobs": 1}
LIGHT = {"n_estimators": 5, "n_jobs": 1, "verbose": -1, "min_child_samples": 5, "num_leaves": 8}
NET = {"hidden_layer_sizes": (12, 8), "max_iter": 30, "random_state": 0, "solver": "lbfgs"}

FITTED = {
    "linear_regression": ("diabetes", linear_model.LinearRegression()),
    "ridge_of_three_targets": ("linnerud", linear_model.Ridge()),
    "large_columns": ("incomes", linear_model.LinearRegression()),
    "large_columns_scaled": ("incomes", scaled(logistic())),
    "large_columns_min_max": ("incomes", make_pipeline(preprocessing.MinMaxScaler(), logistic())),
    "poisson": ("diabetes", linear_model.PoissonRegressor(alpha=1e-3)),
    "logistic_binary": ("breast_cancer", scaled(logistic())),
    "logistic_named_classes": ("species", logistic()),
    "linear_svc": ("iris", svm.LinearSVC()),
    "sgd": ("wine", scaled(linear_model.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0))),
    "lda": ("iris", discriminant_analysis.LinearDiscriminantAnalysis()),
    "gaussian_nb": ("iris", naive_bayes.GaussianNB()),
    "svc_rbf": ("iris", scaled(svm.SVC())),
    "svc_binary": ("breast_cancer", scaled(svm.SVC(kernel="poly", degree=2))),
    "svr": ("diabetes", svm.SVR(C=50)),
    "pca_logistic": ("wine", scaled(decomposition.PCA(4), logistic())),
    "best_features": ("iris", make_pipeline(feature_selection.SelectKBest(k=2), logistic())),
    "polynomial": ("iris", scaled(preprocessing.PolynomialFeatures(), linear_model.Ridge())),
    "normalizer": ("iris", make_pipeline(preprocessing.Normalizer(), preprocessing.RobustScaler())),
    "binarizer": ("counts", make_pipeline(preprocessing.Binarizer(threshold=1), logistic())),
    "bins": ("iris", preprocessing.KBinsDiscretizer(4, encode="ordinal")),
    "columns": ("counts", make_pipeline(columns(), logistic())),
    "k_means": ("iris", cluster.KMeans(3, n_init=1, random_state=0)),
    "mlp_classifier": ("species", scaled(neural_network.MLPClassifier(alpha=1, **NET))),
    "mlp_regressor": ("diabetes", neural_network.MLPRegressor(activation="tanh", **NET)),
    "deep_tree": ("diabetes", tree.DecisionTreeRegressor(max_leaf_nodes=60, random_state=0)),
    "forest_binary": ("breast_cancer", ensemble.RandomForestClassifier(**FEW)),
    "forest_named_classes": ("species", scaled(ensemble.RandomForestClassifier(**FEW))),
    "extra_trees": ("diabetes", ensemble.ExtraTreesRegressor(**FEW)),
    "boosting_binary": ("breast_cancer", ensemble.GradientBoostingClassifier(**FEW)),
    "boosting_classes": ("wine", ensemble.GradientBoostingClassifier(**FEW)),
    "ada_boost": ("iris", ensemble.AdaBoostClassifier(n_estimators=3, random_state=0)),
    "xgboost_binary": ("counts", xgboost.XGBClassifier(**BOOSTED)),
    "xgboost_classes": ("iris", xgboost.XGBClassifier(**BOOSTED)),
    "xgboost_regressor": ("diabetes", xgboost.XGBRegressor(**BOOSTED)),
    "lightgbm_binary": ("counts", lightgbm.LGBMClassifier(**LIGHT)),
    "lightgbm_classes": ("wine", lightgbm.LGBMClassifier(**LIGHT)),
    "lightgbm_regressor": ("diabetes", lightgbm.LGBMRegressor(**LIGHT)),
    "lightgbm_categories": ("grades", lightgbm.LGBMClassifier(**LIGHT)),
    "columns_then_xgboost": (
        "counts",
        make_pipeline(standard_columns(), xgboost.XGBClassifier(**BOOSTED)),
    ),
    "imputer_with_gaps": ("gaps", make_pipeline(imputed_columns(), logistic())),
    "imputer_then_xgboost_with_gaps": (
        "gaps",
        make_pipeline(imputed_columns(), xgboost.XGBClassifier(**BOOSTED)),
    ),
    "xgboost_with_gaps": ("gaps", xgboost.XGBClassifier(**BOOSTED)),
    "lightgbm_with_gaps": ("gaps", lightgbm.LGBMClassifier(**LIGHT)),
}
EXPORTED = sorted(path.stem for path in DATA.glob("*.onnx"))
NAMES = [*FITTED, *EXPORTED]


@functools.cache
def model(name):
    """The bytes of a model's file, and its inputs by name."""
    if name in EXPORTED:
        proto = onnx.load(DATA / f"{name}.onnx")
        return proto.SerializeToString(), dict(np.load(DATA / f"{name}.npz"))
    data, estimator = FITTED[name]
    x, y = table(data)
    held = min(ROWS, len(x) // 2)
    options = {"categorical_feature": [0, 2]} if data == "grades" else {}
    with warnings.catch_warnings(action="ignore"), THREADS.limit(limits=1):
        estimator.fit(x[held:], y[held:], **options)
        types = [("X", FloatTensorType([None, x.shape[1]]))]
        if name.startswith("xgboost"):
            proto = onnxmltools.convert_xgboost(estimator, initial_types=types)
        elif name.startswith("lightgbm"):
            proto = onnxmltools.convert_lightgbm(estimator, initial_types=types)
        else:
            proto = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    return proto.SerializeToString(), {"X": x[:held]}
