"""A task whose outcome is as large as its order."""


def echo(task, seat):
    return {"status": "ok", **task}
