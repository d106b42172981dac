"""Loading of third-party checkpoints and pickles, without executing code from them."""

import codecs
import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dyadcast.io import limits
from dyadcast.io.reading import check_file_size, check_zip_members, wrap_parse_errors

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C

type _Globals = Mapping[tuple[str, str], Any]  # by module and name


def check_weights_size(path: Path) -> None:
    """Check the size of a weights file, and its uncompressed size if it is a zip archive."""
    check_file_size(path, limits.UNPACKED_BYTES)
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        check_zip_members(path, archive.infolist())


@contextmanager
def wrap_weights_errors(path: Path, kind: str) -> Iterator[None]:
    """Check the size of a weights file, and convert errors in the block to `DyadcastError`.

    `kind` says what the file should be, such as "a VGGish checkpoint".
    """
    with wrap_parse_errors(path, f"is damaged, or is not {kind}"):
        check_weights_size(path)
        try:
            yield
        except MemoryError:
            raise ValueError("loading it exceeds the available memory") from None
        except pickle.UnpicklingError as error:
            # Replaces torch's message, which advises executing the file's code.
            if "weights_only" in str(error):
                raise ValueError("it contains objects other than tensors") from None
            raise


def load_network[Network: nn.Module](
    network: Network,
    path: Path,
    network_name: str,
    state_key: str = "",
    ignored_prefixes: tuple[str, ...] = (),
) -> Network:
    """Load a checkpoint into `network`, and return it in evaluation mode, without gradients.

    Args:
        network: The module to fill in place. The file must have exactly its tensors.
        path: A torch checkpoint.
        network_name: The network's name in error messages.
        state_key: The checkpoint's entry that holds the state dict, if it is nested.
        ignored_prefixes: The name prefixes of the file's tensors that `network` does not use.
    """
    with wrap_weights_errors(path, f"a checkpoint of {network_name}"):
        checkpoint = load_checkpoint(path)
        state = {}
        for stored_name, tensor in checkpoint.get(state_key, checkpoint).items():
            name = stored_name.removeprefix("module.")  # added by DataParallel
            if not name.startswith(ignored_prefixes):
                state[name] = tensor
        _check_state(state, network.state_dict())
        network.load_state_dict(state, strict=False)
    return network.eval().requires_grad_(False)


def _check_state(state: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    for name in sorted(expected.keys() | state.keys()):
        if name.endswith("num_batches_tracked"):  # older versions of torch did not store it
            continue
        if name not in state:
            raise ValueError(f"tensor {name} is missing")
        if name not in expected:
            raise ValueError(f"tensor {name} is not part of the network")
        shape, expected_shape = list(state[name].shape), list(expected[name].shape)
        if shape != expected_shape:
            raise ValueError(f"tensor {name} has shape {shape}, expected {expected_shape}")
        if not state[name].isfinite().all():
            raise ValueError(f"tensor {name} is not finite")


def load_checkpoint(path: Path) -> Any:
    """Return the content of a torch checkpoint in the zip or legacy format, on the CPU."""
    with path.open("rb") as file:
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            file.seek(0)
            return _load_legacy_checkpoint(file, path.stat().st_size)
    return torch.load(path, map_location="cpu", weights_only=True)


def load_pickled_arrays(path: Path) -> dict[str, np.ndarray]:
    """Load a pickled dict of numpy arrays, also from Python 2. Object arrays are omitted."""
    with path.open("rb") as file:
        content = _RestrictedUnpickler(_read_pickle(file), _NUMPY_GLOBALS, "latin1").load()
    arrays = {}
    for name, value in content.items():
        if not isinstance(value, _DeferredObject):
            arrays[name] = value
            continue
        _version, shape, dtype, is_fortran, data = value.state
        if not isinstance(data, list):  # an object array stores a list
            flat = _decode_array(dtype, data)
            arrays[name] = flat.reshape(shape, order="F" if is_fortran else "C")
    return arrays


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the globals in an allow-list."""

    def __init__(self, content: bytes, allowed_globals: _Globals, encoding: str) -> None:
        super().__init__(io.BytesIO(content), encoding=encoding)
        self._allowed_globals = allowed_globals

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._allowed_globals:
            raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed")
        return self._allowed_globals[module, name]


def _read_pickle(file: io.BufferedReader, discard_state: bool = False) -> bytes:
    """Return the bytes of the next pickle in `file`, after validating its opcodes.

    With `discard_state`, each BUILD opcode becomes POP, so that no attribute can be set.
    """
    start = file.tell()
    build_offsets = []
    for opcode, argument, position in pickletools.genops(file):
        assert position is not None
        offset = position - start
        # The unpickler allocates a memo as long as the largest index, which may be 2**32.
        if opcode.name in {"PUT", "LONG_BINPUT"} and (argument or 0) > offset:
            raise pickle.UnpicklingError(f"memo index {argument} at byte {position} is too large")
        if opcode.name == "BUILD" and discard_state:
            build_offsets.append(offset)
    content = bytearray(file.tell() - start)
    file.seek(start)
    file.readinto(content)
    for offset in build_offsets:
        content[offset] = pickle.POP[0]
    return bytes(content)


class _DeferredObject:
    """Records the arguments and state of an array or dtype, since invalid ones can crash numpy."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _decode_array(dtype: _DeferredObject, data: bytes | str) -> np.ndarray:
    if isinstance(data, str):  # Python 2's bytes are unpickled as Latin-1 text
        data = data.encode("latin1")
    type_code, byte_order = dtype.arguments[0], dtype.state[1]
    return np.frombuffer(data, np.dtype(type_code).newbyteorder(byte_order)).copy()


def _decode_scalar(dtype: _DeferredObject, data: bytes | str) -> np.generic:
    return _decode_array(dtype, data)[0]


_MULTIARRAY_MODULES = (
    "numpy.core.multiarray",
    "numpy.core._multiarray_umath",
    "numpy._core.multiarray",
)
_NUMPY_GLOBALS: _Globals = {
    ("_codecs", "encode"): codecs.encode,  # how Python 3 stores bytes in protocols 0 to 2
    ("numpy", "ndarray"): _DeferredObject,
    ("numpy", "dtype"): _DeferredObject,
    **{(module, "_reconstruct"): _DeferredObject for module in _MULTIARRAY_MODULES},
    **{(module, "scalar"): _decode_scalar for module in _MULTIARRAY_MODULES},
}


def _load_legacy_checkpoint(file: io.BufferedReader, file_size: int) -> Any:
    """Load the non-zip format of torch before 1.6, which `weights_only=True` rejects.

    Most published weights of the thesis's networks have this format. A file consists of five
    pickles (magic number, protocol version, system information, content and storage keys),
    followed by each storage's element count and bytes.
    """
    if _TensorUnpickler(file).load() != _LEGACY_MAGIC_NUMBER:
        raise pickle.UnpicklingError("torch's magic number is missing")
    _protocol_version, _system_information = _read_pickle(file), _read_pickle(file)
    unpickler = _TensorUnpickler(file, max_storage_bytes=file_size)
    content = unpickler.load()
    storage_keys = _TensorUnpickler(file).load()
    if sorted(storage_keys) != sorted(unpickler.storages):
        raise pickle.UnpicklingError("the storage keys do not match the tensors")
    for key in storage_keys:
        storage = unpickler.storages[key]
        element_count = int.from_bytes(file.read(8), "little")
        byte_count = file.readinto(storage.view(torch.uint8).numpy().data)
        if (element_count, byte_count) != (len(storage), storage.nbytes):
            raise pickle.UnpicklingError(f"storage {key} is truncated or has the wrong size")
    return content


class _TensorUnpickler(_RestrictedUnpickler):
    """Unpickles the next pickle of a legacy checkpoint, and allocates its storages unfilled."""

    def __init__(self, file: io.BufferedReader, max_storage_bytes: int = 0) -> None:
        # Valid files set state only for a state dict's `_metadata`, which is not needed.
        super().__init__(_read_pickle(file, discard_state=True), _TORCH_GLOBALS, "utf-8")
        self.storages: dict[str, Tensor] = {}
        self._remaining_bytes = max_storage_bytes

    def persistent_load(self, storage_id: Any) -> Tensor:
        """Return a storage as a flat tensor."""
        _, dtype, key, _device, element_count, view = storage_id
        if key not in self.storages:
            byte_count = int(element_count) * dtype.itemsize
            if not 0 <= byte_count <= self._remaining_bytes:
                raise pickle.UnpicklingError(f"storage {key} exceeds the file's size")
            self._remaining_bytes -= byte_count
            self.storages[key] = torch.empty(int(element_count), dtype=dtype)
        if view is None:
            return self.storages[key]
        _view_key, offset, length = view
        return self.storages[key][offset : offset + length]


def _rebuild_tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Tensor:
    """Return a view of `storage`. `as_strided` raises if the view is out of bounds."""
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_TORCH_GLOBALS: _Globals = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _rebuild_tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    **{("torch", name): dtype for name, dtype in _STORAGE_DTYPES.items()},
    **{("torch.cuda", name): dtype for name, dtype in _STORAGE_DTYPES.items()},
}
