"""Muster's Jinja gives what Jinja gives, as Transformers sets it up, or refuses."""

import datetime
import json
import random
import re

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from support.chats import CONVERSATIONS, TOOLS, real_templates
from support.programs import run

VARIABLES = {
    "n": 3,
    "x": 0.5,
    "s": " Héllo, wörld\u00a0\n",
    "none": None,
    "list": [3, 1, 2],
    "rows": [{"a": "b", "k": 2}, {"a": "A", "k": 1, "deep": {"er": [1e-7, 1e16, 2.0, "it's"]}}],
}
SNIPPETS = [
    "{{ dict({'a': 1, 'b': 2}, **{'a': 3}) }} {{ dict([('c', 4)]) }} {{ namespace({'d': 5}).d }}",
    "{{ range(*[1, 7, 2]) | list }}",
    "a\n  {% if n %}\n b\n  {% endif %}\n  {# c #}\n  {{ n }}\n",
    "  {%+ if n +%}\n d {%- endif -%}\n e\n",
    "{{ rows }} {{ (1,) }} {{ [s] }}",
    "{{ rows | tojson(indent=2) }} {{ s | tojson(ensure_ascii=true) }}",
    "{{ rows | tojson(sort_keys=true, separators=(',', ':')) }} {{ {1: true, 'a': {'b': none}} }}",
    "{{ 7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 3 }} {{ 1 < n <= 3 }} {{ 1 < n < 2 }}",
    "{{ 1 + 2 * 3 ~ '' if false else -n | abs }} {{ s | length }}",
    "{{ s[1:5] }}|{{ s[::-1] }}|{{ s[-3] }}|{{ list[-2:] }}|{{ list[5] }}|{{ list.0 }}",
    "{{ s.split() }} {{ s.split(',', 1) }} {{ s.strip(' H\n') }} {{ s | trim | upper }}",
    "{{ s.find('w') }} {{ s.count('l') }} {{ s.replace('l', 'L', 2) }} {{ s.title() }}",
    "{{ rows | sort(attribute='a') | map(attribute='k') | join('+') }} {{ list | max }}",
    "{{ rows | selectattr('k', '>', 1) | list }} {{ rows | rejectattr('deep', 'defined') | list }}",
    "{{ list | reverse | list }} {{ list | first }} {{ ['a', 'A'] | unique | list }}",
    "{{ list | min }} {{ '2.5' | int }} {{ s.endswith(('a', '\\n')) }} {{ 1 not in list }}",
    "{% for k, v in rows[1] | dictsort %}{{ loop.revindex }}{{ k }}{{ loop.previtem }}{% endfor %}",
    "{% set y = 1 %}{% for i in list if i > 1 %}{{ y }}{% set y = i %}{{ y }}{% endfor %}{{ y }}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in range(9, 0, -2) %}{% if i == 7 %}"
    "{% continue %}{% elif i < 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% macro f(a, b=2) %}{{ a }}{{ b }}{% if a %}{{ f(a - 1, b=n) }}{% endif %}{% endmacro %}"
    "{{ f(2) }}",
    "{% set z = namespace(t='') %}{% for i in list %}{% set z.t = z.t ~ i %}{% endfor %}{{ z.t }}",
    "{% set b | trim | capitalize %} aB {% endset %}{{ b }}{% filter upper %}c{% endfilter %}",
    "{{ missing }}{{ missing | default('d') }}{{ '' | d('e', true) }}{{ none or 'f' }}",
    "{{ n is odd }}{{ s is not string }}{{ n is divisibleby 3 }}{{ x is float }}",
    "{{ 'a\nb\n\nc' | indent(2) }} {{ '\\u00e9\\x41\\q' 'b' }} {{ '=' * 3 }}",
    "{{ rows[0].get('z', 1) }} {{ none is sameas none }}",
    "{{ missing.field }}",
    "{{ 'a' + n }}",
]
AGAIN = "{% set a = namespace(b=[]) %}{% for i in range(999) %}{% set a.b = NEXT %}{% endfor %}"
MOMENT = datetime.datetime(2024, 7, 26)


def jinja(source, variables):
    try:
        return _compile_jinja_template(source).render(**variables, strftime_now=MOMENT.strftime)
    except Exception:
        return None


def muster(templates, variables, scratch):
    (scratch / "cases").write_text(json.dumps({"templates": templates, "variables": variables}))
    return json.loads(run("muster-probe", "jinja", scratch / "cases").stdout)


def text_of(outcome):
    return outcome if isinstance(outcome, str) else None


def test_each_part_of_the_language(tmp_path):
    for source, [ours] in zip(SNIPPETS, muster(SNIPPETS, [VARIABLES], tmp_path), strict=True):
        assert text_of(ours) == jinja(source, VARIABLES), (source, ours)


def test_two_hundred_real_templates(tmp_path):
    templates = real_templates()
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    cases = [
        {
            **tokens,
            "messages": turns[: -1 if asks else None],
            "tools": tools,
            "add_generation_prompt": asks,
        }
        for turns in CONVERSATIONS.values()
        for tools in (None, TOOLS)
        for asks in (False, True)
    ]
    rendered = 0
    for name, outcomes in zip(
        templates, muster(list(templates.values()), cases, tmp_path), strict=True
    ):
        for case, ours in zip(cases, outcomes, strict=True):
            assert text_of(ours) == jinja(templates[name], case), (name, case, ours)
            rendered += isinstance(ours, str)
    assert len(templates) >= 200
    assert rendered > 0.8 * len(templates) * len(cases)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% include 'x' %}", 'no tag "include"'),
        ("\n{{ s | wordwrap }}", 'line 2: Muster\'s Jinja has no filter "wordwrap"'),
        ("{{ list.append(1) }}", 'no method "append"'),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
        ("{{ 'a' * 10 ** 12 }}", "64 MiB"),
        (AGAIN.replace("NEXT", "[a.b, a.b]"), "64 MiB"),
        (AGAIN.replace("NEXT", "[a.b]"), "levels"),
        pytest.param("{{ " + "(" * 9999 + " }}", "levels", id="brackets"),
        pytest.param("{{ 1" + " + 1" * 9999 + " }}", "levels", id="a long sum"),
        pytest.param("a" * 2**21, "1 MiB", id="a long template"),
    ],
)
def test_a_refusal_names_the_cause(source, words, tmp_path):
    [[outcome]] = muster([source], [VARIABLES], tmp_path)
    assert words in outcome["error"]


def test_a_damaged_template_is_refused_or_rendered_as_jinja_does(tmp_path):
    draw = random.Random(15)

    def damaged(source):
        at, other = draw.randrange(len(source)), draw.choice(SNIPPETS)
        start = draw.randrange(len(other))
        return (
            source[:at]
            + other[start : start + draw.randint(0, 6)]
            + source[at + draw.randint(0, 6) :]
        )

    sources = [damaged(draw.choice(SNIPPETS)) for _ in range(3000)]
    compared = 0
    for source, [ours] in zip(sources, muster(sources, [VARIABLES], tmp_path), strict=True):
        theirs = jinja(source, VARIABLES)
        # Python has its own way to print its objects, which no template wants.
        if (
            isinstance(ours, str)
            and theirs is not None
            and not re.search("<LoopC|<Namesp| at 0x", theirs)
        ):
            assert ours == theirs, source
            compared += 1
    assert compared > 300
