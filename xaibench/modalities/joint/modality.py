"""Each input is segmented and drawn by its own modality, and their features count on from one to the next."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor, nn

from xaibench.core.batch import Batch, Modality, Picture
from xaibench.core.logits import Logits
from xaibench.errors import InputError, unknown
from xaibench.modalities.canvas import LINE, Canvas, shade, text_width
from xaibench.modalities.image.draw import SIDE
from xaibench.modalities.joint.feed import JointFeed, Key
from xaibench.modalities.text.modality import Texts

Pieces = list[tuple[str, float | None]]
MOST_LINES = 12


@dataclass(frozen=True)
class TokenIds(Modality):
    """Embedded ids that come without their tokenizer."""

    name = "token"
    default_features = "token"
    channel_dim = 2

    padding: int | None

    def segment(self, batch: Batch, features: str) -> Tensor:
        if features != "token":
            raise InputError(unknown("features of token ids", features, ["token"]))
        ids, mask = batch.context["input_ids"], batch.context.get("fixed_attention_mask")
        real = (
            mask.bool()
            if mask is not None and mask.shape == ids.shape
            else ids != (-1 if self.padding is None else self.padding)
        )
        return (real.cumsum(1) - 1).where(real, -1)[..., None]

    def draw(self, one: Batch, attribution: Tensor | None) -> Picture:
        ids = one.context["input_ids"][0, one.features[0, :, 0] >= 0].tolist()
        scores = [None] * len(ids) if attribution is None else one.pool(attribution[None])[0].tolist()
        return [
            piece for at, score in zip(ids, scores, strict=False) for piece in ((str(at), score), (" ", None))
        ]


@dataclass(frozen=True)
class Joint(Modality):
    name = "joint"
    default_features = "default"
    default_baseline = "default"

    feed: JointFeed
    kinds: dict[Key, Modality]

    def segment(self, batch: Batch, features: str) -> Tensor:
        maps, start = [], batch.features.new_zeros(len(batch), 1)
        for part in self._parts(batch, features).values():
            own = part.features.expand_as(part.x).flatten(1)
            maps.append((own + start).where(own >= 0, -1))
            start = start + part.counts[:, None]
        return torch.cat(maps, dim=1)

    def coarsen(self, features: str, shape: torch.Size) -> str:
        def coarse(key: Key, setting: str) -> str:
            with suppress(InputError):
                return self.kinds[key].coarsen(setting, torch.Size([1, *self.feed.shapes[key]]))
            return setting

        images = [key for key, kind in self.kinds.items() if kind.name == "image"]
        settings = _settings(features)
        if images and not any(re.match("pixel|patch|slic", setting) for setting in settings):
            settings.append("pixel")
        changed = [coarse(images[0], setting) if images else setting for setting in settings]
        return features if changed == settings else "+".join(changed)

    def baseline(self, batch: Batch, name: str) -> Tensor:
        parts = self._each(
            self._bare(batch),
            name,
            "baseline",
            lambda part, own: part.modality.baseline(part, own or part.modality.default_baseline),
        )
        return torch.cat([part.flatten(1) for part in parts.values()], dim=1)

    def encoded_by(self, module: nn.Module, batch: Batch) -> Batch:
        assert isinstance(module, Logits)
        if (words := self.feed.words) is None:
            return batch
        parts, kind = self.feed.split(batch.x, batch.context), self.kinds[words]
        parts[words] = self.feed.table(module.model)(batch.context["input_ids"])
        kinds = self.kinds | {words: replace(kind, module=module) if isinstance(kind, Texts) else kind}
        x = torch.cat([part.flatten(1) for part in parts.values()], dim=1)
        return replace(batch, modality=replace(self, kinds=kinds), x=x).against(
            batch.baseline_name or self.default_baseline
        )

    def split(self, one: Batch, attribution: Tensor) -> Iterator[tuple[Key, Batch, Tensor]]:
        """Each input of one sample, with its share of the map."""
        maps = self.feed.split(attribution[None], one.context)
        for key, part in self._parts(one, one.setting or self.default_features).items():
            yield key, part, maps[key][0]

    def read(self, one: Batch, maps: Mapping[Key, Tensor], source: str) -> Tensor:
        """One sample's score per feature, from a map or such scores for each of its inputs."""
        parts = self._parts(one, one.setting or self.default_features)
        for key in parts.keys() - maps.keys():
            raise InputError(f"{source} has no maps of the input {key!r}")
        return torch.cat(
            [part.read(maps[key].to(part.x)[None], f"{source}[{key!r}]")[1][0] for key, part in parts.items()]
        )

    def draw(self, one: Batch, attribution: Tensor | None) -> bytes:
        """One input above the other. Each has its own scale, so its caption gives its sum."""
        panels = []
        for key, part, own in self.split(one, one.x[0] if attribution is None else attribution):
            picture = part.modality.draw(part, None if attribution is None else own)
            caption = Canvas(SIDE, LINE)
            name = key if isinstance(key, str) else f"input {key}"
            caption.write(
                0, LINE / 2, name if attribution is None else f"{name}: sum {own.sum():+z.3g}", room=SIDE
            )
            panels += [
                caption.image,
                Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else _words(picture or []),
            ]
        canvas, top = Canvas(max(panel.width for panel in panels), sum(panel.height for panel in panels)), 0
        for panel in panels:
            canvas.image.paste(panel, (0, top))
            top += panel.height
        return canvas.png()

    def _bare(self, batch: Batch) -> dict[Key, Batch]:
        return {
            key: replace(
                batch,
                modality=self.kinds[key],
                x=x,
                baseline=x,
                truth=None,
                sources=batch.sources if key == self.feed.words else None,
            )
            for key, x in self.feed.split(batch.x, batch.context).items()
        }

    def _parts(self, batch: Batch, features: str) -> dict[Key, Batch]:
        return self._each(
            self._bare(batch),
            features,
            "features",
            lambda part, own: part.segmented(own or part.modality.default_features),
        )

    def _each[T](
        self, parts: dict[Key, Batch], written: str, noun: str, make: Callable[[Batch, str | None], T]
    ) -> dict[Key, T]:
        """A part takes the first of the settings that it knows, or else its default."""
        found, unused = {}, set(settings := _settings(written))
        for key, part in parts.items():
            for setting in [*settings, None]:
                with suppress(InputError):
                    found[key] = make(part, setting)
                    unused.discard(setting)
                    break
        for setting in sorted(unused):
            raise InputError(f"none of the inputs takes the {noun} {setting!r}")
        return found


def _settings(written: str) -> list[str]:
    return [setting.strip() for setting in written.split("+") if setting.strip() != Joint.default_features]


def _words(pieces: Pieces) -> Image.Image:
    limit = max((abs(score) for _, score in pieces if score), default=1)
    canvas, x, y = Canvas(SIDE, LINE * MOST_LINES), 0.0, 0
    for text, score in pieces:
        if x + (width := text_width(text.replace("\n", " "))) > SIDE and text.strip():
            x, y = 0, y + LINE
        if score is not None:
            canvas.pen.rectangle((x, y + 1, x + width, y + LINE - 1), shade(score / limit))
        canvas.write(x, y + LINE / 2, text)
        x += width
    return canvas.image.crop((0, 0, SIDE, min(y + LINE, LINE * MOST_LINES)))
