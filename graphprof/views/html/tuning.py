"""The page of a Tuning."""

from dataclasses import replace

from graphprof.common.units import count
from graphprof.results.tuning import Tuning
from graphprof.views.html.parts import Body, PageSetting, muted
from graphprof.views.html.plan import code
from graphprof.views.html.table import draw
from graphprof.views.markup import tag
from graphprof.views.tables.tuning import TRIALS, edit_sentence, headline, refusals


def tuning_body(result: Tuning, setting: PageSetting) -> Body:
    edits = [[tag("p", edit_sentence(edit)), code(edit.code)] for edit in result.plan]
    trials = draw(replace(TRIALS, title="Trials"), result) if result.trials else None
    content = tag("section", code(result.code), edits, trials, map(muted, [*refusals(result), *result.notes]))
    return Body(count(len(result.trials), "trial"), headline(result), content)
