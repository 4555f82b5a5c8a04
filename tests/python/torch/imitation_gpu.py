"""Stands for a GPU's graphs on the CPU: a replay reads and writes the addresses that its capture saw."""

import contextlib
from unittest import mock

import torch

from fusewright._torch.cuda_graphs import capture as recording
from fusewright._torch.private.cuda import storage_at


def by_address(value):
    if not torch.is_tensor(value):
        return value
    storage = value.untyped_storage()
    borrowed = storage_at(storage.data_ptr(), storage.nbytes(), value.device)
    return torch.empty(0, dtype=value.dtype).set_(
        borrowed, value.storage_offset(), value.shape, value.stride()
    )


def bytes_of(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


class ImitationGraph:
    def __init__(self, pool, execute, inputs):
        self.pool, self.execute = pool, execute
        with torch.inference_mode(False):
            self.inputs = [by_address(value) for value in inputs]
        given = [bytes_of(value) for value in self.inputs if torch.is_tensor(value)]
        before = [row.clone() for row in given]
        with torch.random.fork_rng(devices=[]):
            self.results = execute(list(inputs))
        for row, old in zip(given, before, strict=True):
            row.copy_(old)
        taken = {row.data_ptr() for row in given}
        self.outputs = {
            k: bytes_of(result)
            for k, result in enumerate(self.results)
            if torch.is_tensor(result) and result.untyped_storage().data_ptr() not in taken
        }
        pool.handle = (pool.handle or []) + list(self.outputs.values())

    def replay(self):
        results = self.execute(list(self.inputs))
        for row in self.pool.handle:  # the graphs of a pool may share all their memory
            row.fill_(0xFF)
        for k, row in self.outputs.items():
            row.copy_(bytes_of(results[k]))


class ImitationGpu:
    ordinal = -1

    def is_current(self):
        return True

    def made_current(self):
        return contextlib.nullcontext()

    def is_capturing(self):
        return False

    def stream(self):
        return 0

    def capture(self, pool, make_inputs, execute):
        places, stand_in = [], recording._stand_in

        def filled_stand_in(tensor):  # this capture runs the graph, and so reads it
            places.append(stand_in(tensor))
            bytes_of(places[-1]).zero_()
            return places[-1]

        with mock.patch.object(recording, "_stand_in", filled_stand_in):
            inputs = make_inputs()
        graph = ImitationGraph(pool, execute, inputs)
        pool.handle += [bytes_of(place) for place in places]
        return graph, vars(graph).pop("results")
