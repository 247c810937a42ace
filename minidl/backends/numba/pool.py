"""One pool of threads that runs encoded programs without the interpreter's lock.

A program is a row of phases, and a phase is a set of independent tasks. Each thread gets an equal part of a
phase, so that the same data returns to the same core, and then steals what the others have not begun. So a
thread that the system keeps waiting holds up one task at most. Who runs a task never changes a result.

Numba's own pools would not do: one kills a forked child, the other aborts under two callers, and both stall
when another process is busy.
"""

import ctypes
import os
import sys
import threading
from array import array
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from minidl import system
from minidl.backends.numba.code import LINE
from minidl.backends.numba.compiler import cached, setting_up
from minidl.interfaces import Array

THREADS = min(int(numba.config.NUMBA_NUM_THREADS), system.usable_cores())
SLOTS = 12
"""How many arrays a program can be given."""
DATA_POINTER = object.__basicsize__
"""Where an ndarray keeps the address of its data: fixed by NumPy's ABI. `.ctypes.data` costs 1 µs."""
TUPLE_ITEMS = tuple.__basicsize__
"""Where a tuple keeps its items. Its length is at DATA_POINTER."""
PATIENCE = 4000
"""How often an idle thread yields its core before it goes to sleep: a few milliseconds."""

# Byte offsets into the pool's state. What different threads write lies on different cache lines.
YIELD, TASKS, ARRAYS, BUSY, COUNT, UNFINISHED, QUEUES, QUEUE = 0, 128, 136, 144, 152, 256, 384, 128

types: Any = numba.types
I64 = ir.IntType(64)
INT = types.int64


def operation(arity: int, write: Any) -> Any:
    """An intrinsic on int64s, whose instructions come from write(builder, *arguments)."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return write(builder, *cgutils.unpack_tuple(builder, values[0])) or I64(0)

    return intrinsic(lambda _, *arguments: (INT(types.StarArgUniTuple(INT, arity)), codegen))


def word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, I64.as_pointer())


def emit_write(builder: Any, address: Any, value: Any) -> None:
    builder.store_atomic(value, word(builder, address), "release", 8)


def emit_call(builder: Any, address: Any, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


read = operation(1, lambda builder, address: builder.load_atomic(word(builder, address), "acquire", 8))
write = operation(2, emit_write)
count_down = operation(2, lambda builder, at, n: builder.atomic_rmw("sub", word(builder, at), n, "acq_rel"))
exchange = operation(2, lambda builder, at, n: builder.atomic_rmw("xchg", word(builder, at), n, "acq_rel"))
call, call_kernel = operation(1, emit_call), operation(5, emit_call)
stack_slots = operation(1, lambda builder, _: builder.ptrtoint(cgutils.alloca_once(builder, I64, SLOTS), I64))


@register_jitable  # type: ignore[untyped-decorator]
def run_task(task: int, arrays: int, worker: int) -> None:
    """A task is (its first call, the end of its calls, its tile); a call is (kernel, size, arguments)."""
    at, end, tile = read(task), read(task + 8), read(task + 16)
    while at < end:
        call_kernel(read(at), at + 16, arrays, tile, worker)
        at += read(at + 8)


@register_jitable  # type: ignore[untyped-decorator]
def drain(state: int, worker: int) -> None:
    """Run this thread's tasks, then the others'. A queue is (tasks left, the number after its last task)."""
    threads, done = read(state + COUNT), 0
    for turn in range(threads):
        queue = state + QUEUES + QUEUE * ((worker + turn) % threads)
        while read(queue) > 0:
            left = count_down(queue, 1)
            if left > 0:  # the phase cannot end before this task does, so what is read here belongs to it
                run_task(read(state + TASKS) + 24 * (read(queue + 8) - left), read(state + ARRAYS), worker)
                done += 1
    count_down(state + UNFINISHED, done)  # once, because all threads fight over this cache line


def serve(state: int, worker: int, asleep: int) -> None:
    write(asleep, 0)
    idle = 0
    while idle < 64 * PATIENCE:
        idle += 1
        if read(state + QUEUES + QUEUE * worker) > 0:
            drain(state, worker)
            idle = 0
        elif idle % 64 == 0:
            call(read(state + YIELD))
    write(asleep, 1)


def run(state: int, program: int, given: int, threads: int) -> None:
    """Run a program on a tuple of arrays. If the pool is busy, the calling thread does it all.

    A program is (its tasks, the number of arenas, the number of phases, where each phase ends). The pool is
    claimed and freed here, in machine code, where Ctrl-C cannot come between the two.
    """
    arrays = stack_slots(0)
    for slot in range(read(given + DATA_POINTER)):
        data = read(read(given + TUPLE_ITEMS + 8 * slot) + DATA_POINTER)
        write(arrays + 8 * slot, data + -data % LINE if slot < read(program + 8) else data)
    alone = threads == 1 or exchange(state + BUSY, 1) == 1
    tasks, first = read(program), 0
    for phase in range(read(program + 16)):
        end = read(program + 24 + 8 * phase)
        if alone or end - first == 1:
            for task in range(first, end):
                run_task(tasks + 24 * task, arrays, 0)
        else:
            count = end - first
            write(state + COUNT, threads)
            write(state + TASKS, tasks)
            write(state + ARRAYS, arrays)
            write(state + UNFINISHED, count)
            for worker in range(threads):
                start, stop = -(-count * worker // threads), -(-count * (worker + 1) // threads)
                write(state + QUEUES + QUEUE * worker + 8, first + stop)
                write(state + QUEUES + QUEUE * worker, stop - start)
            drain(state, 0)
            waited = 0
            while read(state + UNFINISHED) > 0:
                waited += 1
                if waited % 4096 == 0:
                    call(read(state + YIELD))
        first = end
    if not alone:
        write(state + BUSY, 0)


@cache
def compiled(function: Any) -> Any:
    signature = types.void(*[INT] * function.__code__.co_argcount)
    return cached(partial(numba.njit, signature, nogil=True, error_model="numpy"), function)


class ThreadPool:
    def __init__(self) -> None:
        self.run = compiled(run)
        self.state = np.zeros((QUEUES + QUEUE * THREADS) // 8, np.int64)
        self.address = self.state.ctypes.data
        if sys.platform == "win32":
            yield_core = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_core = ctypes.CDLL(None).sched_yield
        self.state[YIELD // 8] = ctypes.cast(yield_core, ctypes.c_void_p).value or 0
        self.asleep = array("q", [0] + [1] * (THREADS - 1))  # quicker to read than a NumPy array
        # Unlike an Event, a SimpleQueue runs no Python code, so Ctrl-C cannot leave its lock held.
        self.alarms: list[SimpleQueue[None]] = [SimpleQueue() for _ in range(1, THREADS)]
        for worker, alarm in enumerate(self.alarms, 1):
            arguments = compiled(serve), worker, alarm
            threading.Thread(target=self.work, args=arguments, name=f"minidl-{worker}", daemon=True).start()

    def work(self, serve: Any, worker: int, alarm: SimpleQueue[None]) -> None:
        while True:
            alarm.get()
            serve(self.address, worker, self.asleep.buffer_info()[0] + 8 * worker)

    def __call__(self, program: int, arrays: tuple[Array, ...], threads: int) -> None:
        """Run a program on at most SLOTS arrays. Only the first `threads` threads get tasks, or are woken."""
        if threads > 1 and 1 in self.asleep[:threads]:
            for alarm, asleep in zip(self.alarms, self.asleep[1:threads]):
                if asleep and alarm.empty():
                    alarm.put(None)
        self.run(self.address, program, id(arrays), threads if threads < THREADS else THREADS)


@cache
def get_pool() -> ThreadPool:
    with setting_up():
        return ThreadPool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=get_pool.cache_clear)  # threads do not survive a fork
