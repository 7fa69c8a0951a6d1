"""From texts to their priced rewrites."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.models.factory import load_backend
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware, load_embedder, load_judge
from concept_directions.rewrites.cost import compute_text_costs
from concept_directions.rewrites.edits import generate_rule_edits
from concept_directions.rewrites.paraphrases import draft_paraphrases, filter_paraphrases

if TYPE_CHECKING:
    from concept_directions.config import Settings


@dataclass(frozen=True)
class Rewriter:
    """Holds one model in memory at a time."""

    embedder: ModelFiles
    paraphraser: ModelFiles | None
    entailment: ModelFiles | None
    hardware: Hardware
    seed: int

    @classmethod
    def from_files(cls, models: Mapping[str, ModelFiles], settings: "Settings") -> "Rewriter":
        """`models` has the roles of `list_rewriter_models`."""
        optional = models.get("paraphraser"), models.get("entailment")
        return cls(models["embedder"], *optional, Hardware.from_settings(settings), settings.seed)

    def rewrite(self, texts: Iterable[str], given: Sequence[tuple[str, str, str]] = ()) -> pd.DataFrame:
        """Columns original, kind, text and cost. `given` adds rewrites as (original, kind, text)."""
        originals = list(dict.fromkeys(texts))
        rows = [(text, "original", text) for text in originals]
        rows += given
        rows += [(text, *edit) for text in originals for edit in generate_rule_edits(text, self.seed)]
        rows += [(text, "paraphrase", other) for text, other in self._generate_paraphrases(originals).items()]
        table = pd.DataFrame(rows, columns=["original", "kind", "text"])
        table = table.drop_duplicates(["original", "text"], ignore_index=True)
        # Costs are small differences from 1, which half precision would blur.
        embedder = load_embedder(self.embedder, self.hardware)
        return table.assign(cost=compute_text_costs(embedder, list(table["original"]), list(table["text"])))

    def _generate_paraphrases(self, texts: list[str]) -> dict[str, str]:
        if not (self.paraphraser and self.entailment):
            return {}
        drafts = draft_paraphrases(*load_backend(self.paraphraser, self.hardware), texts)
        judge = load_judge(self.entailment, self.hardware)
        return filter_paraphrases(judge, drafts)
