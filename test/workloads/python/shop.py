"""Real work: a Flask application for a forking server, and as a script, NumPy."""
import json
import re
import time

import flask
import numpy

app = flask.Flask(__name__)
page = app.jinja_env.from_string("{% for item in items %}<li>{{ item.name | title }}: {{ item.price }}{% endfor %}")


def load_items():
    return json.loads(json.dumps([{"name": f"item {i}", "price": i * 1.5} for i in range(1500)]))


def validate_name(name):
    return re.match(r"(\w+\s?)+$", name)


def render_items(items):
    return page.render(items=items)


@app.route("/")
def index():
    validate_name("a" * 14 + "!")
    return render_items(load_items())


def multiply(a):
    return a @ a


def sort(a):
    return numpy.sort(a, axis=None)


def transform(a):
    return numpy.fft.fft2(a)


if __name__ == "__main__":
    matrix = numpy.random.default_rng(1).random((300, 300))
    while time.process_time() < 3600:
        multiply(matrix), sort(matrix), transform(matrix)
