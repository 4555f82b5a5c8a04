"""Has a second thread act at a chosen moment of a trace. Needs the fixture `second_thread`."""


class Meanwhile(type):
    """`with` runs an action in another thread, once. The search for state does not look into a metaclass."""

    def __enter__(cls):
        if cls.actions:
            cls.pool.submit(cls.actions.pop()).result()

    def __exit__(cls, *_):
        pass


class Pause(metaclass=Meanwhile):
    actions = []  # noqa: RUF012


def set_other(state):
    state["other"] = 7
