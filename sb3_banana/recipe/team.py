"""A model with its siblings: the entrants of the race, and the scout. Who learns, and who plays each episode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sb3_banana.owners import Owner
from sb3_banana.recipe import novelty, race
from sb3_banana.recipe.siblings import Sibling, learned_state, restore_state

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

SCOUT = -1  # the entrants are numbered from 0
TRIAL_SHARE = 1 / 3  # of the steps of a race
SCOUTS_SHARE = 0.8  # of the other turns
LONGEST_TURN = 1000  # steps. A greedy agent may go round in circles for ever.
LATEST_START = 30_000  # steps for which a race waits for the scout. Until there are rewards, all scores are alike.


@dataclass
class Turn:
    """An episode, or the first steps of a very long one."""

    player: int
    is_trial: bool
    score: float = 0.0
    steps: int = 0


class Team(Owner):
    """The model's own networks are always those of the ``leader``."""

    SAVED_AS: ClassVar = {
        **{
            name: f"_race_{name}"
            for name in ("raced", "leader", "began", "judged", "trials", "n_trials", "steps_in_trials")
        },
        **{"stored": "_siblings", "is_scouting_over": "_is_scouting_over"},
    }

    def __init__(self) -> None:
        self.raced: list[str] = []  # the settings that are left to the race
        self.leader = 0
        self.began: int | None = None  # a step of the model's life
        self.judged = self.steps_in_trials = 0  # steps of the race
        self.trials: dict[int, race.Trials] = {}  # of the entrants that are still in the race
        self.siblings: dict[int, Sibling] = {}
        self.stored: dict[int, Any] = {}  # what those of a loaded model have learned, until it goes on learning
        self.is_scouting_over = self.awaits_weights = False
        self.visits: novelty.Visits | None = None
        self.turns: list[Turn] = []  # of each environment, while there are siblings
        self.n_trials = 0

    def restore(self, attributes: dict[str, Any]) -> None:
        self.awaits_weights = "_siblings" in attributes  # SB3's load is about to call set_parameters
        super().restore(attributes)

    def note_new_weights(self) -> None:
        """A rival that overtook weights which the user has set would replace them, so the race starts from these."""
        if not self.awaits_weights and (self.siblings or self.stored):
            self._start_over()
        self.awaits_weights = False

    def to_saved_with(self, model: "DoubleDQN") -> dict[str, Any]:
        states = {number: sibling.run(model, learned_state, model) for number, sibling in self.siblings.items()}
        return self.to_saved() | {"_siblings": states or self.stored}

    def chosen_settings(self, raced: list[str]) -> dict[str, float]:
        """The leader's values of these settings. If they are not the ones that were being raced, a new race is due."""
        if raced != self.raced:
            chosen, entrants = race.entrants_for(self.raced)[self.leader], race.entrants_for(raced)
            self.leader = next((i for i, values in enumerate(entrants) if values.items() <= chosen.items()), 0)
            self.raced = raced
            self._start_over()
        return race.entrants_for(raced)[self.leader]

    def _start_over(self) -> None:
        self.began, self.trials, self.siblings, self.stored, self.turns = None, {}, {}, {}, []
        self.judged = self.steps_in_trials = 0

    # Learning

    def train(self, model: "DoubleDQN", gradient_steps: int) -> None:
        if (self.raced or model.novelty or self.siblings) and not model._takeovers.rule_out_siblings:
            self._follow_scouting(model)
            self._follow_race(model)
        self.for_each(model, partial(_train, model, gradient_steps))

    def for_each(self, model: "DoubleDQN", method: Callable[[], None]) -> None:
        """Call one of the model's methods for its own networks, and for those of each sibling."""
        method()
        for sibling in self.siblings.values():
            sibling.run(model, method)

    def _add(self, model: "DoubleDQN", number: int) -> None:
        settings = dict(novelty.SCOUT) if number == SCOUT else race.entrants_for(self.raced)[number]
        if not model.weight_decay:  # the optimizer may be one that cannot take any
            settings.pop("weight_decay", None)
        sibling = self.siblings[number] = Sibling(model, settings | model._rules.of_siblings)
        if number in self.stored:
            sibling.run(model, restore_state, model, self.stored.pop(number))
        sibling.run(model, model._apply_weight_decay)

    def _follow_scouting(self, model: "DoubleDQN") -> None:
        buffer, visits = model.replay_buffer, self.visits
        if self.is_scouting_over or not model.novelty:
            self.visits = None
            self.siblings.pop(SCOUT, None)
            return
        if visits is None or visits.buffer is not buffer or SCOUT not in self.siblings:
            visits = self.visits = novelty.Visits(buffer)
        elif model.lifetime_steps - (visits.read_at or 0) < novelty.RENEW_EVERY:
            return
        self.is_scouting_over = not (novelty.wants_scout(buffer) and (visits.read_at is None or visits.are_telling()))
        if self.is_scouting_over:
            self.stored.pop(SCOUT, None)
            return self._follow_scouting(model)
        model._reviews.hold_when_due(model)  # observations are told apart by their scaled values
        if SCOUT not in self.siblings:
            self._add(model, SCOUT)
        self.siblings[SCOUT].rewards = visits.scouts_rewards(model)

    def _follow_race(self, model: "DoubleDQN") -> None:
        if self.began is None:
            if SCOUT in self.siblings and model.lifetime_steps < LATEST_START:
                return
            self.began = model.lifetime_steps
            self.trials = {number: [] for number in range(len(race.entrants_for(self.raced)))}
        if len(self.trials) < 2:
            return
        for number in sorted(self.trials.keys() - {self.leader, *self.siblings}):
            self._add(model, number)
        if (step := model.lifetime_steps - self.began) - self.judged >= race.JUDGE_EVERY:
            self.judged = step
            self._judge(model, step)

    def _judge(self, model: "DoubleDQN", step: int) -> None:
        ranked = race.ranking(self.trials, step, self.leader)
        if ranked[0] != self.leader:
            sibling = self.siblings[self.leader] = self.siblings.pop(ranked[0])
            sibling.trade_places(model)
            sibling.attributes |= race.entrants_for(self.raced)[self.leader]
            self.leader = ranked[0]
            vars(model).update(dict.fromkeys(self.raced, "auto"))
            model._follow_settings()
        for loser in race.losers(ranked, step):
            del self.trials[loser], self.siblings[loser]
        for name in self.raced:
            model.logger.record(f"train/{name}", getattr(model, name))
        if len(self.trials) == 1:
            chosen = " and ".join(f"{name}={getattr(model, name):g}" for name in self.raced)
            model._log(f"At step {model.num_timesteps:,}, the scores have chosen {chosen}")

    # Playing

    def greedy_actions(self, model: "DoubleDQN", observation: Any, noise: bool = True) -> np.ndarray:
        """For each environment, the greedy action of the one whose turn it is."""
        if not self.turns:
            return model._greedy_actions(observation, model.q_net, noise)
        roles = [(turn.player, turn.is_trial) for turn in self.turns]
        answers = {role: self._ask(model, observation, *role, noise) for role in dict.fromkeys(roles)}
        return np.array([answers[role][index] for index, role in enumerate(roles)])

    def _ask(self, model: "DoubleDQN", observation: Any, player: int, is_trial: bool, noise: bool) -> np.ndarray:
        def answer() -> np.ndarray:
            return model._greedy_actions(observation, model.playing_net if is_trial else model.q_net, noise > is_trial)

        return self.siblings[player].run(model, answer) if player in self.siblings else answer()

    def epsilons(self, usual: float) -> list[float]:
        """For each environment. A trial has no random actions, and a scout has many."""
        return [0 if x.is_trial else max(usual, novelty.EPSILON) if x.player == SCOUT else usual for x in self.turns]

    def count_step(self, model: "DoubleDQN", rewards: np.ndarray, dones: list[bool]) -> None:
        if not self.siblings:
            self.turns = []
            return
        if len(self.turns) != len(dones):  # the episodes that are under way belong to the model
            self.turns = [Turn(self.leader, is_trial=False) for _ in dones]
        if (normalizer := model.get_vec_normalize_env()) is not None:
            rewards = normalizer.get_original_reward()
        for index, (turn, reward, done) in enumerate(zip(self.turns, rewards.tolist(), dones, strict=True)):
            turn.score, turn.steps = turn.score + reward, turn.steps + 1
            self.steps_in_trials += turn.is_trial
            if done or turn.steps == LONGEST_TURN:
                self._finish(model, turn)
                model._random_actions.holds.pop(index, None)
                self.turns[index] = self._next_turn(model, may_be_trial=done or not turn.is_trial)

    def restart_turns(self, model: "DoubleDQN") -> None:
        """Before a reset. Leaving out the trials that it cuts short would favour whoever ends its episodes early."""
        for turn in self.turns:
            self._finish(model, turn)
        self.turns = [self._next_turn(model, may_be_trial=True) for _ in range(model.n_envs if self.siblings else 0)]

    def _finish(self, model: "DoubleDQN", turn: Turn) -> None:
        if turn.is_trial and turn.steps and turn.player in self.trials:
            self.trials[turn.player].append((model.lifetime_steps - (self.began or 0), turn.score))

    def _next_turn(self, model: "DoubleDQN", may_be_trial: bool) -> Turn:
        entrants, step = sorted(self.trials) or [self.leader], model.lifetime_steps - (self.began or 0)
        under_way = sum(turn.is_trial for turn in self.turns)
        is_due = self.steps_in_trials < TRIAL_SHARE * step and under_way <= len(self.turns) / 2
        if may_be_trial and len(entrants) > 1 and is_due:
            self.n_trials += 1
            return Turn(entrants[self.n_trials % len(entrants)], is_trial=True)
        is_scouts = SCOUT in self.siblings and np.random.random() < SCOUTS_SHARE
        return Turn(SCOUT if is_scouts else entrants[np.random.randint(len(entrants))], is_trial=False)


def _train(model: "DoubleDQN", gradient_steps: int) -> None:
    model._reviews.hold_when_due(model)  # here too, since train() may be the user's own
    model.train(gradient_steps=gradient_steps, batch_size=model.batch_size)
