"""Estimate."""

from inferplan.answers.estimate import estimate
from inferplan.web import forms
from inferplan.web.forms import Arguments, Context
from inferplan.web.pages.reply import Reply, command, reply
from inferplan.web.views.estimate import view

_SIZES = forms.LENGTHS | {"batch": int, "cached_tokens": str}
_FIELDS = forms.DEPLOYMENT | _SIZES


def answer(values: Arguments, context: Context) -> Reply:
    arguments = forms.read(values, _FIELDS)
    result = estimate(forms.deployment(arguments, context), **forms.among(arguments, _SIZES))
    return reply(view(result), [command("estimate", arguments, context)], result, arguments)
