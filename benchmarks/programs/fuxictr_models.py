"""FuxiCTR's DeepFM, DCNv2 and FinalMLP. Its package has their layers, and these join them."""

import tempfile
from typing import Any

import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import CrossNetV2, FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from model_zoo.LongCTR.FinalMLP.FinalMLP import FeatureSelection, InteractionAggregation

Settings = dict[str, Any]  # Under the names of hpcrec's flags.
Columns = dict[str, torch.Tensor]


def feature_map(numeric: list[str], table_sizes: dict[str, int], dim: int) -> Any:
    features = FeatureMap("clicks", "")
    features.features.update({name: {"type": "numeric"} for name in numeric})
    for name, size in table_sizes.items():
        features.features[name] = {"type": "categorical", "vocab_size": size}
    features.labels, features.default_emb_dim = ["label"], dim
    features.num_fields = features.get_num_fields()
    features.set_column_index()
    return features


class Model(BaseModel):
    def __init__(self, features: Any, settings: Settings) -> None:
        self._folder = tempfile.TemporaryDirectory()
        super().__init__(
            features,
            early_stop_patience=settings.get("early_stopping_patience", 2),
            embedding_regularizer=settings.get("embedding_l2"),
            verbose=0,
            model_root=self._folder.name,
            metrics=["AUC"],
        )
        self.settings, self.width = settings, features.sum_emb_out_dim()
        self.last = settings["hidden_layer_sizes"][-1]
        self.embedding = FeatureEmbedding(features, settings["embedding_dim"])
        self.add_layers()
        self.compile("adam", "binary_crossentropy", settings.get("learning_rate", 0.001))
        self.reset_parameters()

    def mlp(self, outputs: int | None = None) -> Any:
        own = self.settings
        return MLP_Block(
            self.width,
            list(own["hidden_layer_sizes"]),
            output_dim=outputs,
            dropout_rates=own.get("dropout", 0),
            batch_norm=own["batch_norm"],
        )

    def forward(self, batch: Columns) -> Columns:
        columns = self.get_inputs(batch)
        return {"y_pred": self.output_activation(self.logits(columns))}


class DeepFm(Model):
    def add_layers(self) -> None:
        self.fm, self.deep = FactorizationMachine(self.feature_map), self.mlp(1)

    def logits(self, columns: Columns) -> torch.Tensor:
        vectors = self.embedding(columns)
        return self.fm(columns, vectors) + self.deep(vectors.flatten(1))


class DcnV2(Model):
    def add_layers(self) -> None:
        self.is_stacked = self.settings.get("dcn_structure") == "stacked"
        self.cross, self.deep = CrossNetV2(self.width, self.settings["dcn_num_layers"]), self.mlp()
        self.head = torch.nn.Linear(self.last + (0 if self.is_stacked else self.width), 1)

    def logits(self, columns: Columns) -> torch.Tensor:
        flat = self.embedding(columns, flatten_emb=True)
        if self.is_stacked:
            return self.head(self.deep(self.cross(flat)))
        return self.head(torch.cat([self.cross(flat), self.deep(flat)], 1))


class FinalMlp(Model):
    def add_layers(self) -> None:
        own = self.settings
        columns = [list(own.get(f"{one}_gate_columns", ())) for one in ("first", "second")]
        self.gates = FeatureSelection(
            self.feature_map, self.width, own["embedding_dim"], [64], *columns
        )
        self.first, self.second = self.mlp(), self.mlp()
        self.fusion = InteractionAggregation(self.last, self.last, 1, own.get("fusion_heads", 1))

    def logits(self, columns: Columns) -> torch.Tensor:
        first, second = self.gates(columns, self.embedding(columns, flatten_emb=True))
        return self.fusion(self.first(first), self.second(second))


MODELS = {"deepfm": DeepFm, "dcnv2": DcnV2, "finalmlp": FinalMlp}
