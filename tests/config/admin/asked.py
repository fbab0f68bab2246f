"""Reading and answering the admin's question about consequences."""

import html
import re


def said(response):
    """The question's sentences."""
    form = response.text.partition('class="consequences"')[2]
    return [html.unescape(each) for each in re.findall(r"<li>(.*?)</li>", form)]


def agree(web, question, *ticks):
    address = html.unescape(re.search(r'action="([^"]*)" class="consequences"', question.text)[1])
    return web.post(address, {"question": question.context["question"], "include": ticks}, follow=True)
