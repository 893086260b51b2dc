"""Each sign of bad data: its measure, its limits, and what to change."""

from dataclasses import dataclass

from odqs.core.statistics import Estimate
from odqs_pipelines.reporting.wording import OPENING_WORDS, REWORDED
from odqs_pipelines.results.quality import MIN_TASKS, Finding, Sign, Unit, with_interval


@dataclass(frozen=True)
class Check:
    """A test for bad data. It warns if the whole interval is below `least` or above `most`.

    `lacks` is why a run may have nothing for it to count.
    """

    label: str
    measure: str
    counted: str
    symptom: str
    remedy: str
    lacks: str
    least: float | None = None
    most: float | None = None
    unit: Unit = "share"
    min_tasks: int = MIN_TASKS

    def sign(
        self, estimate: Estimate | None, *, count: int, tasks: int, left_out: str = ""
    ) -> Sign:
        """`left_out` names the episodes that could not be counted, if there were any."""
        finding: Finding = "not_measured"
        if estimate:
            finding = self._finding(estimate) if tasks >= self.min_tasks else "too_few"
        return Sign(
            label=self.label,
            unit=self.unit,
            estimate=estimate,
            count=count,
            counted=self.counted,
            tasks=tasks,
            finding=finding,
            lacks=left_out or ("" if estimate else self.lacks),
        )

    def warning(self, estimate: Estimate) -> str:
        return f"{self.symptom.format(with_interval(estimate, self.unit))}. {self.remedy}."

    def _finding(self, estimate: Estimate) -> Finding:
        least = -1 if self.least is None else self.least
        most = 1 if self.most is None else self.most
        if estimate.high < least or estimate.low > most:
            return "warning"
        inside = least <= estimate.low and estimate.high <= most
        # No interval ends at 0, so a limit of 0 is met by seeing no case.
        return "fine" if inside or estimate.value == most == 0 else "unclear"


CHECKS = {
    "repeats": Check(
        label="Repeated questions",
        measure="The student's questions after the first turn that repeat an earlier one.",
        counted="candidates",
        lacks="no episode has a second turn",
        most=0.1,
        symptom="The student repeats itself: {} of later candidates were already asked",
        remedy="Raise ask.temperature, or lower dialogue.turns",
    ),
    "circles": Check(
        label="Circular questions",
        measure=(
            "The student's questions after the first turn that reword one of their own dialogue: "
            f"{REWORDED:.0%} or more of the content words are shared."
        ),
        counted="candidates",
        lacks="no episode has a second turn",
        most=0.2,
        symptom="Dialogues go in circles: {} of later candidates reword an earlier question",
        remedy="Ask for something new in ask.instruction, or lower dialogue.turns",
    ),
    "template": Check(
        label="Reliance on one template",
        measure=(
            f"Best questions, one a task, that share the commonest first {OPENING_WORDS} words."
        ),
        counted="questions",
        lacks="no best question has words",
        most=0.3,
        symptom="The student relies on one template: {} of best questions open with the same words",
        remedy="Raise ask.temperature, or take any example wording out of ask.instruction",
    ),
    "decay": Check(
        label="Decay over turns",
        measure=(
            "The average candidate's score on an episode's last turn, minus that on its first. "
            "Stopping when solved pushes it up, so only a fall is evidence. "
            "Fixed or exact scores only."
        ),
        counted="episodes",
        lacks="no episode has two scored turns",
        least=-0.05,
        unit="change",
        symptom=(
            "Questions decay over turns: from an episode's first turn to its last, the average "
            "candidate's score changes by {}"
        ),
        remedy="Lower dialogue.turns",
    ),
    "leaks": Check(
        label="Leaking replies",
        measure="The teacher's first replies, before any second try, that give the answer away.",
        counted="replies",
        lacks="no question got a reply",
        most=0.2,
        symptom="The teacher leaks: {} of its first replies give the answer away",
        remedy="Use a teacher that follows its instructions, or make reply.system stricter",
    ),
    "kept_leaks": Check(
        label="Pairs won by a leak",
        measure="Pairs whose chosen question states, asks for or was given the answer.",
        counted="pairs",
        lacks="there are no pairs",
        most=0.0,
        min_tasks=1,
        symptom="Pairs teach fishing for the answer: in {} the chosen question has a leak flag",
        remedy="Run with dialogue.leaks set to drop",
    ),
    "length": Check(
        label="Chosen is longer than rejected",
        measure="Length bias: pairs of questions whose chosen one is longer. A tie counts half.",
        counted="pairs",
        lacks="there are no pairs of two questions",
        least=0.4,
        most=0.6,
        symptom="Length gives the label away: the chosen question is the longer in {} of pairs",
        remedy="Ask for one length in ask.instruction, or train with a length-normalised loss",
    ),
}
