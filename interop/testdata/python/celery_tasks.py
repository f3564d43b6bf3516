"""A Celery application, and a check of its worker. CELERY_BROKER_URL names the broker."""

from celery import Celery

app = Celery("celery_tasks", backend="rpc://")


@app.task
def square(n):
    return n * n


def check():
    for n in range(10):
        square.apply_async([n], countdown=600)
    # These are queued behind ten tasks that the worker holds, with a prefetch of two.
    results = [square.apply_async([n], countdown=n % 2) for n in range(10)]
    squares = [result.get(timeout=30) for result in results]
    assert squares == [n * n for n in range(10)], squares

    # Remote control goes through a fanout exchange and expiring reply queues.
    held = app.control.inspect(["worker@localhost"], timeout=10).scheduled()
    assert len(held["worker@localhost"]) == 10, held
