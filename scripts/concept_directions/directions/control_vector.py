"""The recommended steering vector as a GGUF control vector, for llama.cpp and repeng."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from concept_directions.directions.store import Directions
from concept_directions.errors import UserError


def save_control_vector(recommended: Directions, path: str | Path) -> None:
    """Scale 1 is the recommended strength. Without a usable direction, only a description of why is written."""
    tensors = {}
    try:
        direction = recommended.recommended("steering")
        description = f"{direction.method}, layer {direction.layer}, strength {direction.strength:g}"
        if direction.layer > 0:
            tensors[f"direction.{direction.layer}"] = np.array(direction.vector, np.float32)
        else:
            description += ". The format cannot hold layer 0, so use recommended.safetensors."
    except UserError as error:
        description = str(error)
    writer = GGUFWriter(path, "controlvector")
    writer.add_name(recommended.model.name)
    writer.add_description(description)
    writer.add_string("controlvector.model_hint", recommended.model.model_type)
    writer.add_uint32("controlvector.layer_count", len(tensors))
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
