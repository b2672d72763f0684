"""A task whose outcome is as large as its order."""


def echo(order, resources):
    return order
