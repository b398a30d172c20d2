"""The program inside a stand-in player. It behaves towards Python as a Unity player does. See stand_ins.py."""

import io
import json
import os
import struct
import sys
import time
from pathlib import Path

import grpc

from tests.unity.wire import dig, field, floats, parse, varint

EPISODE_STEPS = 300
RESET, QUIT = 1, 2
CARRY_ON = field(1, field(1, 200))


class SimulatedScene:
    def __init__(self, seed, config):
        from sb3_banana.sim.world import World

        self.world = World(**config.get("physics", {}))
        self.first_seed = seed

    def reset(self):
        self.world.reset(self.first_seed)
        self.first_seed = None

    def step(self, action):
        return self.world.step(action)

    def rays(self):
        return self.world.observe().tolist()

    def picture(self):
        from PIL import Image

        from sb3_banana.sim.camera import photograph

        return Image.fromarray(photograph(self.world))


class CountingScene:
    """Starts several times faster. It observes the layouts drawn, the steps taken and the last action."""

    def __init__(self, seed, config):
        self.size = config.get("observation_size", 37)
        self.layouts = self.steps = self.action = 0

    def reset(self):
        self.layouts += 1
        self.steps = self.action = 0

    def step(self, action):
        self.steps += 1
        self.action = action
        return (1.0, -1.0, 2.0, 0.0)[action % 4]

    def rays(self):
        return [self.layouts / 1000, self.steps / 1000, self.action / 1000] + [0.0] * (self.size - 3)

    def picture(self):
        from PIL import Image

        return Image.new("RGB", (84, 84), (200, 100, 50))


class Player:
    """What the two protocols share. Subclasses give ``greeting``, ``report``, ``action_in`` and ``end_episode``."""

    def __init__(self, config):
        self.config = config
        self.camera = config.get("camera", False)
        self.fault = None
        self.steps = self.lifetime_steps = 0

    def note(self, **facts):
        with (Path(self.config["journal"]) / f"{os.getpid()}.jsonl").open("a") as journal:
            journal.write(json.dumps(facts) + "\n")

    def run(self):
        self.note(pid=os.getpid(), parent=os.getppid(), folder=str(Path.cwd()), arguments=sys.argv[1:])
        self.note(started=time.time(), proxy=os.environ.get("http_proxy"))
        Path("unity-environment.log").write_text("Academy started\n")
        if "-logFile" in sys.argv:
            Path(sys.argv[sys.argv.index("-logFile") + 1]).write_bytes(b"filler\n" * 1000 + b"\xff last engine line\n")
        if self.config.get("fault") == "exit_at_launch":
            sys.exit("libGL is missing")
        if self.config.get("fault") == "never_connect":
            time.sleep(60)
        port = int(sys.argv[sys.argv.index(self.port_flag) + 1])
        call = grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)]).unary_unary(self.method)
        initialization = dig(call(CARRY_ON + field(2, field(2, self.greeting()))), 3, 2)
        if initialization is None:
            time.sleep(60)  # the real start-up throws, and never reaches the code that quits
        seed = struct.unpack("<q", struct.pack("<Q", dig(initialization, 1) or 0))[0]
        self.note(seed=seed)
        self.scene = (CountingScene if self.config.get("counting") else SimulatedScene)(seed, self.config)
        reply = call(CARRY_ON)
        while dig(reply, 1, 1) == 200 and (command := dig(reply, 3, 1)) is not None and dig(command, 4) != QUIT:
            output = self.reset(command) if dig(command, 4) == RESET else self.step(command)
            reply = call(self.spoil(CARRY_ON + field(2, output)))
        if self.config.get("fault") == "ignore_quit":
            time.sleep(60)
        self.note(quit=True)

    def reset(self, command):
        self.note(reset={number: str(value) for number, value in parse(command).items()})
        self.scene.reset()
        self.steps = 0
        return self.first_report()

    def step(self, command):
        reward = self.scene.step(self.action_in(command))
        self.steps += 1
        self.lifetime_steps += 1
        if self.lifetime_steps == self.config.get("fault_step", 3):
            self.fault = self.config.get("fault")
        if self.fault == "infinite_reward":
            reward = float("inf")
        if self.steps < self.config.get("episode_steps", EPISODE_STEPS):
            return self.report([self.agent(reward)])
        self.steps = 0
        return self.end_episode(reward, time_limit=not self.config.get("terminal"))

    def spoil(self, message):
        if self.fault == "die":
            self.note(died=time.time())
            print("Segmentation fault in the physics", flush=True)
            os._exit(139)
        if self.fault == "stall":
            self.note(stalled=True)
            time.sleep(60)
        return {"garbage": b"\xff\xff\xff", "leave": field(1, field(1, 400))}.get(self.fault, message)

    def vector(self):
        values = self.scene.rays()
        return {"nan": [float("nan"), *values[1:]], "short": values[1:]}.get(self.fault, values)

    def picture(self, encoding):
        picture, file = self.scene.picture(), io.BytesIO()
        (picture.resize((90, 90)) if self.fault == "large_frame" else picture).save(file, encoding)
        return file.getvalue()[: 650 if self.fault == "cut_frame" else None]

    def agent(self, reward, done=False, time_limit=False):
        return self.observations() + field(7, float(reward)) + field(8, done) + field(9, time_limit)

    def agents(self, agents):
        copies = 0 if self.fault == "no_agent" else self.config.get("agents", 1)
        first_id = 9 if self.fault == "other_agent" else 7
        listed = b"".join(field(1, agent + field(10, first_id + copy)) for agent in agents for copy in range(copies))
        return field(2, field(1, self.brain) + field(2, listed))


class Api4Player(Player):
    port_flag, method, brain = "--port", "/communicator_objects.UnityToExternal/Exchange", "BananaBrain"
    NO_ACTION = field(4, floats([0]))

    def greeting(self):
        if self.config.get("tennis"):
            brain = field(1, 8) + field(3, 2) + field(2, 3) + field(6, 1) + field(8, "TennisBrain") + field(5, "") * 2
        else:
            senses = field(4, field(1, 84) + field(2, 84)) if self.camera else field(1, 37)
            brain = senses + field(2, 1) + field(3, 4) + field(5, "") * 4 + field(8, self.brain)
        brain += field(7, 1) + field(9, 2)
        return field(1, "Academy") + field(2, self.config.get("version", "API-4")) + field(5, brain)

    def observations(self):
        return (field(2, self.picture("JPEG")) if self.camera else field(1, floats(self.vector()))) + self.last_action

    def report(self, agents, scene_over=False):
        return field(1, field(1, scene_over) + self.agents(agents))

    def first_report(self):
        self.last_action = self.NO_ACTION
        return self.report([self.agent(reward=self.config.get("reward_at_reset", 0))])

    def action_in(self, command):
        assert dig(command, 1, 1) == self.brain.encode()
        action = parse(dig(command, 1, 2, 1))
        # The agent reports back the action, the text and the memories that it was sent.
        self.last_action = b"".join(field(number + 3, value) for number, value in action.items())
        return int(struct.unpack("<f", action[1])[0])

    def end_episode(self, reward, time_limit):
        self.scene.reset()  # before observing: the quirk of step 300
        self.last_action = self.NO_ACTION
        return self.report([self.agent(reward, True, time_limit)], scene_over=time_limit)


class MlAgentsPlayer(Player):
    port_flag, method, brain = "--mlagents-port", "/communicator_objects.UnityToExternalProto/Exchange", "Banana?team=0"
    withheld = None

    def greeting(self):
        version = self.config.get("version", "1.5.0")
        return field(1, "Academy") + field(2, version) + field(7, "2.0.0") + field(8, field(1, True))

    def observations(self):
        if self.camera:
            return field(
                13,
                field(1, bytes(self.config.get("camera_shape", [84, 84, 3])))
                + field(2, 1)
                + field(3, self.picture("PNG")),
            )
        values = self.vector()
        sensors = (values[:-2], values[-2:])  # as a ray sensor and a vector sensor would be
        return b"".join(field(13, field(1, varint(len(v))) + field(4, field(1, floats(v)))) for v in sensors)

    def report(self, agents):
        return field(1, self.agents(agents))

    def first_report(self):
        branches = self.config.get("branches", [4])
        actions = field(1, 2) if self.config.get("tennis") else field(2, len(branches)) + field(3, bytes(branches))
        return self.report([self.agent(0)]) + field(2, field(5, field(7, self.brain) + field(9, actions)))

    def action_in(self, command):
        """Several choices become the digits of one number."""
        choices = dig(command, 1, 2, 1, 7) or b"\0"
        assert not self.config.get("masks") or choices[0] != self.forbidden(), "a forbidden action"
        return int("".join(map(str, choices)))

    def forbidden(self):
        """A choice of the first branch, and another at each step."""
        return self.steps % self.config["branches"][0]

    def agent(self, *args, **kwargs):
        flags = (
            [choice == self.forbidden() for choice in range(sum(self.config["branches"]))]
            if self.config.get("masks")
            else []
        )
        return super().agent(*args, **kwargs) + field(11, bytes(flags))

    def step(self, command):
        if not self.config.get("idle_messages"):
            return super().step(command)
        output, self.withheld = self.withheld, None
        if output is None:
            self.withheld = super().step(command)
        return output or self.report([])

    def end_episode(self, reward, time_limit):
        last = self.agent(reward, True, time_limit)
        self.scene.reset()
        return self.report([last, self.agent(0)])  # the next episode's first decision comes in the same message


def main(config):
    try:
        {"api4": Api4Player, "mlagents": MlAgentsPlayer}[config["kind"]](config).run()
    except grpc.RpcError:
        if config.get("fault") == "ignore_quit":
            time.sleep(60)
    os._exit(0)
