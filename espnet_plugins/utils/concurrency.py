"""Order-preserving parallel maps.

They use threads, since audio decoding and tensor arithmetic release the GIL, and a thread cannot
outlive a killed process.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from espnet_plugins.utils.progress import track_progress


def map_in_threads[T, R](
    function: Callable[[T], R], items: Collection[T], thread_count: int, label: str
) -> list[R]:
    """Return `function(item)` for each of `items`, in order, with a progress bar named `label`."""
    results = map_with_prefetch(function, items, thread_count, prefetch_count=2 * thread_count)
    return list(track_progress(results, label, len(items)))


def map_with_prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, prefetch_count: int
) -> Generator[R]:
    """Yield `function(item)` for each of `items`, in order.

    Args:
        function: Called in a worker thread. An exception is raised in place of its result.
        items: Consumed lazily, so it may be infinite.
        thread_count: The number of worker threads.
        prefetch_count: The maximum number of items submitted beyond the last result yielded.
    """
    executor = ThreadPoolExecutor(thread_count)
    try:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > prefetch_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        # Cancel the queued items, so that an exception or Ctrl-C takes effect promptly.
        executor.shutdown(cancel_futures=True)
