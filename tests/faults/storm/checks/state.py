"""Checks on the final state outside the log: read models, subscribers, private values and crashes."""


def read_models_equal_a_fresh_fold(history):
    for checked in history.projection_checks:
        if checked["differences"]:
            yield f"{checked['name']}: {checked['differences']}"


def subscribers_end_on_the_final_state(history):
    for feed, listed in history.listed.items():
        subscribed = history.subscribed[feed]
        for key in listed.keys() | subscribed.keys():
            if listed.get(key) != subscribed.get(key):
                yield f"{feed} {key} is {listed.get(key)}, and its subscriber has {subscribed.get(key)}"


def nothing_private_is_public(history):
    for place, text in history.public.items():
        for secret in history.secrets:
            if secret in text:
                yield f"{place} holds {secret}"


def nothing_crashed(history):
    """Processes are restarted, which would otherwise hide one that cannot survive an outage."""
    for name, times in history.crashes.items():
        yield f"{name} exited {times} times without being killed"
    for place, text in history.public.items():
        if "Traceback" in text:
            yield f"{place}: {text[text.index('Traceback') :][:3000]}"
