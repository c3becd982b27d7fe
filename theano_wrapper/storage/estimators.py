"""Records of trainers, estimators and transformers: their parameters, and what a fit leaves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils._metadata_requests import SIMPLE_METHODS

from theano_wrapper import estimators, trainers
from theano_wrapper.estimators.networks import Traced, freeze
from theano_wrapper.estimators.tabular.features import Code
from theano_wrapper.graph.encoding import FIELDS
from theano_wrapper.graph.structure import Tensor, free_inputs
from theano_wrapper.layers import Layer
from theano_wrapper.storage.generators import check_shuffler
from theano_wrapper.storage.networks import chain_sizes, same_graphs
from theano_wrapper.storage.records import Kind, Record, refuse_extras, require
from theano_wrapper.trainers.regularizers import as_regularizer

# The attributes that are stored, when present. Save refuses a model that has any other.
_COMMON = "n_features_in_ feature_names_in_ _sklearn_output_config"
_TRAINER = """history_ n_iter_ n_updates_ best_loss_ backend_ classes_ preprocessor_
    _state _state_of _shapes _target_ndim _spare_outputs"""
_MLP = """coefs_ intercepts_ n_layers_ n_outputs_ out_activation_ backend_ n_iter_ t_ loss_
    best_loss_ loss_curve_ validation_loss_curve_ validation_scores_ best_validation_score_
    _state _state_of _split_state"""
_TABULAR = """encoder_ members_ n_outputs_ out_activation_ n_iter_ loss_curves_
    validation_loss_curves_"""
_ENCODER = "columns_ coding_ encoding_ suffixes_ effects_"

# A private attribute's name in files, which outlasts any renaming in the code.
_FIELD_OF = {
    "_state": "optimiser",
    "_state_of": "optimiser_of",
    "_split_state": "validation_shuffler",
    "_shapes": "fitted_shapes",
    "_target_ndim": "target_ndim",
    "_spare_outputs": "spare_outputs",
    "_sparse_targets": "sparse_targets",
    "_sklearn_output_config": "output_config",
}
# These hold graphs or compiled code, and are made again when needed.
_CACHES = ("_view_cache", "_symbolic_cache", "_rate", "_traced")


def _describe(fields: dict[str, str], model: Any) -> Record:
    settings, present = model.get_params(deep=False), vars(model)
    refuse_extras(model, {*settings, *fields.values(), *_CACHES, "_metadata_request"})
    record = settings | {field: present[name] for field, name in fields.items() if name in present}
    if "_metadata_request" in present:
        asked = {m: getattr(model._metadata_request, m).requests for m in SIMPLE_METHODS}
        record["metadata_requests"] = {m: requests for m, requests in asked.items() if requests}
    if isinstance(record.get("reg"), TensorVariable) and _is_plain_penalty(model.reg, model.clf):
        record.update(reg=as_regularizer(model.reg), reg_is_expression=True)
    return record


def _is_plain_penalty(reg: Tensor, clf: Any) -> bool:
    """Tell whether an expression trains ``clf`` just as its ``l1_l2_reg`` would if made anew."""
    penalty = as_regularizer(reg)
    if penalty is reg:
        return False
    # One from a copy of the model, as in a search, is made anew by the trainer too.
    fresh = penalty(clf)
    return bool(free_inputs([reg], free_inputs([fresh]))) or same_graphs([reg], [fresh])


def _build(fields: dict[str, str], finish: Callable[[Any], None], cls: Any, record: Record) -> Any:
    fitted = {name: record.pop(field) for field, name in fields.items() if field in record}
    requests = record.pop("metadata_requests", {})
    if record.pop("reg_is_expression", False):
        require(type(record["reg"]) is trainers.L1L2, "reg must come from l1_l2_reg.")
        record["reg"] = record["reg"](record["clf"])
    model = cls(**record)
    vars(model).update(fitted)
    for method, aliases in requests.items():
        require(method in SIMPLE_METHODS, f"{method!r} takes no metadata.")
        model._metadata_request = model._get_metadata_request()
        getattr(model._metadata_request, method).requests.update(aliases)
    state = fitted.get("_state", {})
    for shuffler in (state.get("shuffler"), fitted.get("_split_state")):
        if shuffler is not None:
            check_shuffler(shuffler)
    if any(name.endswith("_") for name in fitted):
        finish(model)
    return model


def _finish_trainer(trainer: Any) -> None:
    require(isinstance(trainer.clf, Layer), "clf must be a layer.")
    require(len(trainer.history_["train_loss"]) == trainer.n_iter_, "history_ is incomplete.")


def _finish_mlp(mlp: Any) -> None:
    params, _ = mlp._parameters()
    chain_sizes(params)
    if mlp.out_activation_ == "softmax":
        require(len(mlp.classes_) == mlp.n_outputs_, "classes_ does not fit the outputs.")
    # Without this, every prediction would trace the activation again.
    if isinstance(traced := freeze(mlp.activation, 1, params[0].dtype), Traced):
        mlp._traced = traced


def _finish_encoder(encoder: Any) -> None:
    coding, encoding = encoder.coding_, encoder.encoding_
    columns, sources = coding["column"], encoding["source"]
    require(
        len(encoder.columns_) == encoder.n_features_in_
        and all(coding[name].shape == (len(columns),) for name in Code._fields)
        and all(encoding[name].shape == (len(encoder.suffixes_),) for name in FIELDS)
        and np.all((columns >= -1) & (columns < len(encoder.columns_)))
        and np.all((sources >= 0) & (sources < len(columns))),
        "The table's encoding does not fit its columns.",
    )


def _finish_tabular(model: Any) -> None:
    ends = {(sizes[0], sizes[-1]) for sizes in map(chain_sizes, model.members_)}
    expected = (len(model.encoder_.encoding_["source"]), model.n_outputs_)
    require(ends == {expected}, "members_ does not lead from the encoding to the outputs.")
    outputs = model.classes_ if model.out_activation_ == "softmax" else model.target_scale_
    require(len(outputs) == model.n_outputs_, "The targets do not fit the outputs.")


def _finish_scaler(scaler: Any) -> None:
    vectors = [value for value in vars(scaler).values() if isinstance(value, np.ndarray)]
    fitting = all(vector.shape in ((), (scaler.n_features_in_,)) for vector in vectors)
    require(fitting, "The scaler's statistics do not fit its columns.")


def _kind(cls: type, attributes: str, finish: Callable[[Any], None]) -> Kind:
    """``finish`` checks a fitted model's attributes against each other, and fills its caches."""
    fields = {_FIELD_OF.get(name, name): name for name in f"{_COMMON} {attributes}".split()}
    return Kind(cls, partial(_describe, fields), partial(_build, fields, finish))


KINDS = {
    "EpochTrainer": _kind(trainers.EpochTrainer, _TRAINER, _finish_trainer),
    "SGDTrainer": _kind(trainers.SGDTrainer, _TRAINER, _finish_trainer),
    "MLPClassifier": _kind(
        estimators.MLPClassifier, f"{_MLP} classes_ _sparse_targets", _finish_mlp
    ),
    "MLPRegressor": _kind(estimators.MLPRegressor, _MLP, _finish_mlp),
    "TabularClassifier": _kind(
        estimators.TabularClassifier, f"{_TABULAR} classes_", _finish_tabular
    ),
    "TabularRegressor": _kind(
        estimators.TabularRegressor,
        f"{_TABULAR} target_centre_ target_scale_ target_ndim_",
        _finish_tabular,
    ),
    "TableEncoder": _kind(estimators.TableEncoder, _ENCODER, _finish_encoder),
    "StandardScaler": _kind(StandardScaler, "mean_ var_ scale_ n_samples_seen_", _finish_scaler),
    "MinMaxScaler": _kind(
        MinMaxScaler, "min_ scale_ data_min_ data_max_ data_range_ n_samples_seen_", _finish_scaler
    ),
}
