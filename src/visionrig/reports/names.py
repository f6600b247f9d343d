"""What a report calls its settings, their values and its metrics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from visionrig.errors import UserError, suggest


@dataclass(frozen=True)
class Names:
    renamed: Mapping[str, str] = field(default_factory=dict)  # by key, value, `key=value` or metric

    @classmethod
    def parse(cls, texts: Sequence[str], known: Collection[str]) -> "Names":
        """From the values of `--rename`. Both sides of OLD=NEW may hold a `=`, so the longest OLD counts."""
        renamed = {}
        for text in texts:
            old = max((name for name in known if text.startswith(f"{name}=")), key=len, default=None)
            if old is None:
                raise UserError(
                    f"--rename takes OLD=NEW, where OLD is one of the report's settings, values or metrics, "
                    f"and not '{text}'. {suggest(text.partition('=')[0], known)}"
                )
            renamed[old] = text.removeprefix(f"{old}=")
        return cls(renamed)

    def title(self, name: str) -> str:
        """Of a setting or a metric."""
        return self.renamed.get(name, name)

    def value(self, key: str, text: str) -> str:
        return self.renamed.get(f"{key}={text}", self.renamed.get(text, text))

    def describe(self, settings: Mapping[str, str]) -> str:
        """A renamed value speaks for itself, and needs no key."""
        words = []
        for key, text in settings.items():
            value = self.value(key, text)
            words.append(f"{self.title(key)}={text}" if value == text else value)
        return (", " if self.renamed else " ").join(words)
