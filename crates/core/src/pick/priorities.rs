//! Our ranking for cluster-autoscaler's priority expander, which gives us no request to go by.
//!
//! Groups have the same order and ties as in a reply, and those that tie share a priority. Each
//! price is divided by the size of the group's own machines, without GPUs. The spread and the
//! unused part of a commitment are judged for one more node of each group. A group that is backed
//! off sinks below all usable ones, but is never dropped.
//!
//! On-demand comes first while a budget's worth of spot groups have failed within
//! `--max-node-provision-time` and ten minutes more, and no group has gained a machine since. A
//! change of price is written only when the order is wrong by twice `tieTolerance`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::iter::repeat;
use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;

use super::ranked::Standing;
use super::search::{Search, Searches};
use super::{Picker, Ranked};
use crate::model::{
    Candidate, CapacityType, GroupId, PendingPod, PodKey, ScaleUpRequest, TimestampExt,
};
use crate::settings::Settings;
use crate::state::{GroupState, State};

/// Between writes that only prices call for.
const REPRICE_EVERY: Duration = Duration::from_mins(5);
/// For a group whose size is unknown, where no other's is known either.
const SOME_SIZE: u32 = 6000;

/// Best first.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    levels: Vec<Level>,
    footing: BTreeMap<GroupId, Footing>,
}

/// What a group's cost for its size rests on.
#[derive(Clone, Debug, PartialEq)]
struct Footing {
    is_guess: bool,
    size: u32,
}

/// Groups that cluster-autoscaler may choose among.
#[derive(Clone, Debug, PartialEq)]
struct Level {
    standing: Standing,
    crowding: Option<u32>,
    /// With the expected cost per unit of their own size.
    groups: Vec<(GroupId, f64)>,
}

/// An operator's own priorities, highest first, matched as cluster-autoscaler does.
#[derive(Debug, Default)]
pub struct Tiers(Vec<Vec<Regex>>);

impl Tiers {
    pub fn new(priorities: BTreeMap<i64, Vec<String>>) -> Result<Self, regex::Error> {
        let compile = |tier: Vec<String>| tier.iter().map(|name| Regex::new(name)).collect();
        priorities.into_values().rev().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// From 1 for the lowest, for a group that any tier names.
    pub fn priority_of(&self, group: &GroupId) -> Option<usize> {
        Some(self.0.len() - self.of(group)).filter(|priority| *priority > 0)
    }

    fn of(&self, group: &GroupId) -> usize {
        let names = |tier: &Vec<Regex>| tier.iter().any(|name| name.is_match(group.as_ref()));
        self.0.iter().position(names).unwrap_or(self.0.len())
    }
}

impl Order {
    pub fn new(picker: Picker<'_>, theirs: &Tiers) -> Self {
        let request = one_node_each(picker.state);
        let searches = Searches([(clusters_search(picker), request.pods_where(|_| true))].into());
        let mut ranking = picker.rank_by_size(&request, &searches);
        let our_tiers = ranking.iter().map(|option| option.tier + 1).max().unwrap_or(1);
        for option in ranking.iter_mut().filter(|option| option.is_usable()) {
            option.tier += theirs.of(&option.group) * our_tiers;
        }
        picker.settings.spread.order(&mut ranking);

        let (mut levels, mut rest) = (Vec::new(), &ranking[..]);
        while let Some(best) = rest.first() {
            let is_tie = |option: &&Ranked| {
                option.ties_with(best, picker.settings) && option.crowding == best.crowding
            };
            let tied = rest.iter().take_while(is_tie).count();
            // Of groups that are all excluded, the likeliest to work still comes first.
            let (level, worse) = rest.split_at(if best.is_usable() { tied.max(1) } else { 1 });
            let groups = level.iter().map(|option| (option.group.clone(), option.expected));
            levels.push(Level {
                standing: best.standing(),
                crowding: best.crowding,
                groups: groups.collect(),
            });
            rest = worse;
        }
        let footing = ranking.iter().map(|option| {
            let machine = picker.state.group(&option.group).and_then(|it| it.machines().first());
            let size = machine.map_or(0, |machine| machine.capacity.work());
            (option.group.clone(), Footing { is_guess: option.price.is_guess(), size })
        });
        Self { levels, footing: footing.collect() }
    }

    /// A change of standing goes out at once, and so does a first quote or a truer size.
    /// One of price has to be clear, and like one of spread it
    /// waits its turn.
    pub fn supersedes(&self, published: &Self, age: Duration, settings: &Settings) -> bool {
        let (now, then) = (self.by_group(), published.by_group());
        if self.footing != published.footing
            || now.iter().zip(&then).any(|(a, b)| (a.0, a.1.0) != (b.0, b.1.0))
        {
            return true;
        }
        let margin = 1.0 + 2.0 * settings.tie_tolerance.max(0.01);
        let misordered = |levels: &[Level]| {
            let mut dearest_so_far: f64 = 0.0;
            levels.iter().any(|level| {
                let costs = || level.groups.iter().filter_map(|(id, _)| Some(now.get(id)?.1));
                dearest_so_far = costs().fold(dearest_so_far, f64::max);
                !matches!(level.standing, Standing::Excluded(_))
                    && costs().any(|cost| cost * margin < dearest_so_far)
            })
        };

        age >= REPRICE_EVERY
            && !self.ids().eq(published.ids())
            && (self.spreads_from(published)
                || published.levels.chunk_by(|a, b| a.standing == b.standing).any(misordered))
    }

    /// The config map's `priorities`. A group takes the highest that matches, so the catch-all has
    /// to be the lowest of all.
    pub fn render(&self) -> String {
        let mut text = String::new();
        for (level, priority) in self.levels.iter().zip((2..self.levels.len() + 2).rev()) {
            writeln!(text, "{priority}:").ok();
            for (id, _) in &level.groups {
                let pattern = serde_json::Value::from(format!("^{}$", regex::escape(id.as_ref())));
                writeln!(text, "  - {pattern}").ok();
            }
        }
        text + "1:\n  - \".*\"\n"
    }

    pub fn has_guesses(&self) -> bool {
        self.footing.values().any(|footing| footing.is_guess)
    }

    /// The groups of the first level.
    pub fn best(&self) -> impl Iterator<Item = &GroupId> {
        self.levels.iter().take(1).flat_map(|level| &level.groups).map(|(id, _)| id)
    }

    /// Those that are backed off, or otherwise not to be tried.
    pub fn excluded(&self) -> BTreeSet<GroupId> {
        let levels =
            self.levels.iter().filter(|level| matches!(level.standing, Standing::Excluded(_)));
        levels.flat_map(|level| &level.groups).map(|(id, _)| id.clone()).collect()
    }

    /// Whether a group that is published first now holds more of the cluster than the best.
    fn spreads_from(&self, published: &Self) -> bool {
        let least = self.levels.first().and_then(|best| best.crowding);
        let mut fuller = self
            .levels
            .iter()
            .filter(|level| level.crowding > least)
            .flat_map(|level| &level.groups);
        fuller.any(|(id, _)| published.best().any(|first| first == id))
    }

    fn ids(&self) -> impl Iterator<Item = Vec<&GroupId>> {
        self.levels.iter().map(|level| level.groups.iter().map(|(id, _)| id).collect())
    }

    fn by_group(&self) -> BTreeMap<&GroupId, (Standing, f64)> {
        let groups =
            self.levels.iter().flat_map(|level| level.groups.iter().zip(repeat(level.standing)));
        groups.map(|((id, cost), standing)| (id, (standing, *cost))).collect()
    }
}

/// Each group places one pod of its own size. An unknown size is taken as the median. All share a pod
/// of no size too, so that any can be the fallback of any other.
fn one_node_each(state: &State) -> ScaleUpRequest {
    let machines = state.groups.values().map(|tracked| tracked.group.machines().first());
    let sizes = machines.map(|machine| machine.map_or(0, |machine| machine.capacity.work()));
    let mut known: Vec<_> = sizes.clone().filter(|size| *size > 0).collect();
    known.sort_unstable();
    let typical = known.get(known.len() / 2).copied().unwrap_or(SOME_SIZE);
    let nobody = PodKey::new(b"", b"", b"");
    let option = |(id, pod)| Candidate { pods: [0, pod].into(), ..Candidate::new(id, 1) };
    let candidates = state.groups.keys().cloned().zip(1..).map(option);
    ScaleUpRequest {
        pods: [0]
            .into_iter()
            .chain(sizes.map(|size| if size > 0 { size } else { typical }))
            .map(|size| PendingPod::new(nobody, size))
            .collect(),
        candidates: candidates.collect(),
    }
}

/// We can't see pods, so the budget is the cluster's: spot groups that have failed since any group
/// last gained a machine.
fn clusters_search(Picker { state, settings, now }: Picker<'_>) -> Search {
    // Failures further apart are no longer one scale-up's.
    let streak = state.autoscaler.flags.times_out_within();
    let growth = state.groups.values().filter_map(GroupState::grew_at);
    let since = growth.fold(now.minus(streak), Timestamp::max);
    let failed = state.groups.values().filter(|tracked| {
        tracked.group.buys(CapacityType::Spot)
            && tracked.last_failure.as_ref().is_some_and(|last| last.at > since)
    });
    Search {
        failed_attempts: failed.clone().count() as u32,
        failed_undisturbed: failed.filter(|tracked| tracked.is_undisturbed(settings, now)).count()
            as u32,
        waited: Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, on_demand, spot};

    fn scene() -> Scene {
        let spot = [("a", 0.03), ("b", 0.04), ("c", 0.05)]
            .map(|(id, price)| spot(id, &format!("{id}5.large"), "a", price));
        Scene::new(spot.into_iter().chain([on_demand("od", 0.1)]))
    }

    fn order(scene: &Scene, theirs: &Tiers) -> Order {
        Order::new(scene.picker(), theirs)
    }

    fn names(order: &Order) -> String {
        let levels = order.levels.iter().map(|level| {
            level.groups.iter().map(|(id, _)| id.as_ref()).collect::<Vec<_>>().join("=")
        });
        levels.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_dry_group_sinks_and_once_the_budget_is_spent_on_demand_leads_until_anything_launches() {
        let (mut scene, none) = (scene(), Tiers::default());
        scene.settings().attempts = Some(2);
        assert_eq!(names(&order(scene.fail("a", NO_CAPACITY), &none)), "b c od a");
        assert_eq!(names(&order(scene.wait(60).fail("b", NO_CAPACITY), &none)), "od c a b");
        assert_eq!(
            names(&order(scene.wait(60).resize("od", 2).launch("od", 2), &none)),
            "c od a b"
        );
    }

    #[test]
    fn a_leader_that_has_filled_gives_way_once_and_in_its_turn() {
        let mut scene =
            Scene::new([spot("a", "m5.large", "a", 0.04), spot("b", "c5.large", "b", 0.0435)]);
        let (empty, none) = (order(&scene, &Tiers::default()), Tiers::default());
        let filled = order(scene.resize("a", 3).launch("a", 3), &none);
        let writes = |over, minutes| {
            filled.supersedes(over, Duration::from_mins(minutes), &Settings::default())
        };
        assert_eq!([names(&empty), names(&filled)], ["a b", "b a"]);
        assert_eq!(
            [writes(&empty, 1), writes(&empty, 5), writes(&filled, 60)],
            [false, true, false]
        );
    }

    #[test]
    fn a_quota_that_refused_many_nodes_is_not_taken_to_have_room_for_one() {
        let mut scene = scene();
        scene.state().autoscaler.never_asks = true;
        scene.resize("a", 8).fail("a", "Max spot instance count exceeded");
        assert!(names(&order(&scene, &Tiers::default())).starts_with("od"));
    }

    #[test]
    fn groups_are_compared_per_unit_of_their_own_size() {
        let mut scene = scene();
        for (id, capacity) in [("a", 2000), ("b", 2000), ("c", 8000)] {
            scene.edit_launch(id, |launch| launch.machines[0].capacity.cpu = capacity);
        }
        assert_eq!(names(&order(&scene, &Tiers::default())), "c a b od");
    }

    #[test]
    fn the_operators_tiers_are_the_outer_order_but_keep_no_dry_group_on_top() {
        let theirs =
            Tiers::new([(10, vec![".*".into()]), (50, vec!["^c".into(), "d".into()])].into())
                .unwrap();
        assert_eq!(names(&order(&scene(), &theirs)), "c od a b");
        assert_eq!(names(&order(scene().fail("c", NO_CAPACITY), &theirs)), "od a b c");
    }

    #[test]
    fn prices_that_wobble_cause_no_write_and_a_clear_change_waits_its_turn() {
        let at = |price| {
            order(
                &Scene::new([spot("a", "m5.large", "a", 0.04), spot("b", "c5.large", "a", price)]),
                &Tiers::default(),
            )
        };
        let writes = |price, minutes| {
            at(price).supersedes(&at(0.042), Duration::from_mins(minutes), &Settings::default())
        };
        assert_eq!(
            [writes(0.038, 60), writes(0.05, 60), writes(0.03, 1), writes(0.03, 5)],
            [false, false, false, true]
        );
    }

    #[test]
    fn an_order_of_guesses_gives_way_as_soon_as_prices_come() {
        let at = |price| {
            let groups = [spot("a", "m5.large", "a", 0.04), spot("b", "c5.large", "a", price)];
            order(&Scene::new(groups), &Tiers::default())
        };
        let (guessed, quoted) = (at(0.0), at(0.03));
        assert_eq!([names(&guessed), names(&quoted)], ["a b", "b a"]);
        assert!(guessed.has_guesses() && !quoted.has_guesses());
        assert!(quoted.supersedes(&guessed, Duration::from_secs(1), &Settings::default()));
    }

    #[test]
    fn an_id_matches_itself_alone_whatever_it_holds() {
        let id = "https://x/a.b+(c)|\"d\": #e";
        let text = order(&Scene::new([on_demand(id, 0.1)]), &Tiers::default()).render();
        let read = Tiers::new(serde_saphyr::from_str(&text).unwrap()).unwrap();
        assert_eq!(
            [id, &format!("{id}-2"), &id.replace('.', "-")].map(|name| read.of(&name.into())),
            [0, 1, 1]
        );
    }
}
