"""What all the models of a result share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Phase = Literal["forward", "backward", "state", "update"]


class JsonModel(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)
