"""The messages of API-4, the protocol of ML-Agents 0.4, as far as Banana needs them.

The classes are built at run time, because generated code is tied to a range of protobuf versions, and in a pool of
their own, because unityagents and mlagents-envs claim the same names in the default one.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from sb3_banana.unity.connection import CARRY_ON

VERSION = "API-4"
STEP, RESET = 0, 1  # commands
DISCRETE = 0  # a space type
EXTERNAL = 2  # the type of a brain that Python drives

# message: {field: (number, type)}, with [] for repeated. On the wire an enum is an int32 and a map a list of entries.
SCHEMA = {
    "UnityMessage": {"header": (1, "Header"), "unity_output": (2, "Output"), "unity_input": (3, "Input")},
    "Header": {"status": (1, "int32")},
    # From the player
    "Output": {"rl_output": (1, "RLOutput"), "rl_initialization_output": (2, "Greeting")},
    "Greeting": {"version": (2, "string"), "brain_parameters": (5, "Brain[]")},
    "Brain": {
        "vector_observation_size": (1, "int32"),
        "num_stacked_vector_observations": (2, "int32"),
        "vector_action_size": (3, "int32"),
        "camera_resolutions": (4, "Resolution[]"),
        "vector_action_space_type": (6, "int32"),
        "brain_name": (8, "string"),
        "brain_type": (9, "int32"),
    },
    "Resolution": {"width": (1, "int32"), "height": (2, "int32")},
    "RLOutput": {"global_done": (1, "bool"), "agent_infos": (2, "AgentInfosEntry[]")},
    "AgentInfosEntry": {"key": (1, "string"), "value": (2, "AgentInfos")},
    "AgentInfos": {"value": (1, "AgentInfo[]")},
    "AgentInfo": {
        "stacked_vector_observation": (1, "float[]"),
        "visual_observations": (2, "bytes[]"),
        "stored_vector_actions": (4, "float[]"),
        "stored_text_actions": (5, "string"),
        "memories": (6, "float[]"),
        "reward": (7, "float"),
        "done": (8, "bool"),
        "max_step_reached": (9, "bool"),
        "id": (10, "int32"),
    },
    # To the player
    "Input": {"rl_input": (1, "RLInput"), "rl_initialization_input": (2, "Seed")},
    "Seed": {"seed": (1, "int32")},
    "RLInput": {
        "agent_actions": (1, "AgentActionsEntry[]"),
        "environment_parameters": (2, "Parameters"),
        "is_training": (3, "bool"),
        "command": (4, "int32"),
    },
    "Parameters": {},
    "AgentActionsEntry": {"key": (1, "string"), "value": (2, "AgentActions")},
    "AgentActions": {"value": (1, "AgentAction[]")},
    "AgentAction": {"vector_actions": (1, "float[]"), "text_actions": (2, "string"), "memories": (3, "float[]")},
}


def _message_class(name: str) -> Any:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="api4.proto", package="api4", syntax="proto3")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            label = field_proto.LABEL_OPTIONAL if kind == declared else field_proto.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in SCHEMA:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".api4.{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"api4.{name}"))


UnityMessage = _message_class("UnityMessage")


def seed_reply(seed: int) -> bytes:
    return _reply(rl_initialization_input={"seed": seed})


def reset_reply(training: bool) -> bytes:
    """``training`` chooses between the player's two presets: fast and small, or real speed and large."""
    return _reply(rl_input={"command": RESET, "is_training": training, "environment_parameters": {}})


def step_reply(brain: str, action: float, **more_fields: Any) -> bytes:
    actions = {"key": brain, "value": {"value": [{"vector_actions": [action], **more_fields}]}}
    return _reply(rl_input={"command": STEP, "agent_actions": [actions]})


def _reply(**unity_input: Any) -> bytes:
    return UnityMessage(header={"status": CARRY_ON}, unity_input=unity_input).SerializeToString()
