"""The check that no stored file holds a pickle can fail."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.plain_data import is_plain_data

WEIGHTS = {"weights": np.ones(3)}
PICKLE = pickle.dumps(WEIGHTS)


def zipped(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.pkl", PICKLE)


WRITERS = {
    "pickle": lambda file: file.write(PICKLE),
    "pickle as text": lambda file: pickle.dump({"weights": [1]}, file, protocol=0),
    "zip": zipped,
    "gzip": lambda file: file.write(gzip.compress(PICKLE)),
    "torch.save": lambda file: torch.save(WEIGHTS, file),
    "npy of objects": lambda file: np.save(file, np.array([WEIGHTS])),
    "npz of objects": lambda file: np.savez(file, np.array([WEIGHTS])),
    "tensor of bytes": lambda file: file.write(safetensors.numpy.save({"state": np.frombuffer(PICKLE, np.uint8)})),
}


@pytest.mark.parametrize("container", WRITERS)
def test_a_pickle_is_found_in_any_container_and_under_any_name(container):
    WRITERS[container](file := io.BytesIO())
    assert not any(is_plain_data(name, file.getvalue()) for name in ("weights.safetensors", "model.json", "MLmodel"))


def test_what_a_model_holds_passes():
    assert is_plain_data("weights.safetensors", safetensors.numpy.save(WEIGHTS))
    assert is_plain_data("model.json", b'{"method": "svd"}')
