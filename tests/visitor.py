"""A browser without scripts, for the console: it keeps cookies and sends a page's own forms."""

import html
import re
from html.parser import HTMLParser


class Tags(HTMLParser):
    """The (name, attributes) of every tag of a page."""

    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def words(response):
    """What a person reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def form(response, ending):
    """The address and the hidden fields of the form whose address ends so; None if it has none."""
    address, fields, inside = None, {}, False
    for tag, attributes in Tags(response.text).found:
        if tag == "form":
            inside = address is None and attributes.get("action", "").endswith(ending)
            address = attributes["action"] if inside else address
        elif inside and attributes.get("type") == "hidden":
            fields[attributes["name"]] = attributes["value"]
    return address and (address, fields)


class Visitor:
    def __init__(self, stack, role=None, name=None):
        self.http = stack.http()
        if role:
            self.welcome = self.sign_in(stack.token(role, name))

    def sign_in(self, token, headers=None, **fields):
        return self.http.post("/console/sign-in", data={"token": token, **fields}, headers=headers)

    def get(self, path="", **query):
        return self.http.get(f"/console/{path}", params=query)

    def read(self, path="", **query):
        response = self.get(path, **query)
        assert response.status_code == 200, words(response)
        return words(response)

    def send(self, page, ending, headers=None, **fields):
        address, hidden = form(page, ending)
        return self.http.post(address, data=hidden | fields, headers=headers, follow_redirects=True)
