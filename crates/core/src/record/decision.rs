//! The latest replies, each with its reasons.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{GroupId, TimestampExt, brief, counted};
use crate::pick::{Basis, Hold, Ranked};
use crate::settings::Settings;

/// Groups listed by name in one line.
const MAX_NAMED: usize = 4;
const MAX_DECISIONS: usize = 50;
/// In all decisions together, so that a request of thousands of options can't fill the memory.
const MAX_OPTIONS: usize = 10_000;

/// Newest first.
#[derive(Debug, Default)]
pub struct Decisions(VecDeque<Arc<Decision>>);

/// One reply, with its reasons.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub at: Timestamp,
    pub pods: usize,
    /// Every option, best first.
    pub ranking: Vec<Ranked>,
    /// The place of each of those with cluster-autoscaler's other expanders, if we can tell.
    pub places_without_us: Vec<u32>,
    /// Empty for a hold.
    pub picks: Vec<GroupId>,
    pub hold: Option<Hold>,
    /// The picks or the hold were only recorded, and every option was returned.
    pub observed: bool,
    /// The group that cluster-autoscaler then raised, once a read has shown it.
    pub raised: Option<GroupId>,
    /// That was our choice for its pods.
    pub agreed: bool,
    /// How many holds in a row it stands for, as the last of them.
    pub times: u32,
}

impl Decisions {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Decision>> {
        self.0.iter()
    }

    /// A hold takes the place of the one before it, if that had the same cause.
    pub(super) fn add(&mut self, mut decision: Decision) -> Arc<Decision> {
        let cause = decision.hold.filter(|_| !decision.observed).map(|hold| hold.cause);
        let repeated = self
            .0
            .pop_front_if(|last| cause.is_some() && last.hold.map(|hold| hold.cause) == cause);
        decision.times += repeated.map_or(0, |last| last.times);
        let decision = Arc::new(decision);
        self.0.truncate(MAX_DECISIONS - 1);
        self.0.push_front(Arc::clone(&decision));
        while self.0.len() > 1
            && self.0.iter().map(|kept| kept.ranking.len()).sum::<usize>() > MAX_OPTIONS
        {
            self.0.pop_back();
        }
        decision
    }

    pub(super) fn at(&self, asked_at: Timestamp) -> Option<&Decision> {
        self.0.iter().find(|decision| decision.at <= asked_at).map(Arc::as_ref)
    }

    /// Returns the reply of that time, unless a raise has followed it already.
    pub(super) fn raised(
        &mut self,
        asked_at: Timestamp,
        group: &GroupId,
        settings: &Settings,
    ) -> Option<Arc<Decision>> {
        let decision = self.0.iter_mut().find(|decision| decision.at <= asked_at);
        let decision = decision.filter(|decision| decision.raised.is_none())?;
        let raised = Arc::make_mut(decision);
        (raised.raised, raised.agreed) = (Some(group.clone()), raised.chose(group, settings));
        Some(Arc::clone(decision))
    }
}

impl Decision {
    pub(super) fn is_overruled_by(&self, group: &GroupId, settings: &Settings) -> bool {
        self.observed && !self.chose(group, settings)
    }

    /// Whether this group is our choice for its pods. A reply names only one of several groups that
    /// unlike pods need, and their order makes no difference.
    fn chose(&self, group: &GroupId, settings: &Settings) -> bool {
        let is_as_good = || {
            let theirs = self.option(group).filter(|_| self.hold.is_none())?;
            let (_, ours) = self.rivals_of(theirs).next()?;
            let is_elsewhere = self.best()?.pods.is_disjoint(&theirs.pods);
            Some(is_elsewhere && theirs.ties_with(ours, settings))
        };
        self.picks.contains(group) || is_as_good() == Some(true)
    }

    pub(crate) fn option(&self, group: &GroupId) -> Option<&Ranked> {
        self.ranking.iter().find(|option| option.group == *group)
    }

    /// The options for any of the same pods, itself among them, best first and with their indexes.
    pub(crate) fn rivals_of<'a>(
        &'a self,
        option: &'a Ranked,
    ) -> impl Iterator<Item = (usize, &'a Ranked)> + Clone {
        self.ranking.iter().enumerate().filter(|(_, other)| !other.pods.is_disjoint(&option.pods))
    }

    pub fn best(&self) -> Option<&Ranked> {
        self.ranking.iter().find(|option| self.picks.contains(&option.group))
    }

    /// Without the options that were skipped.
    pub fn headline(&self) -> String {
        self.to_string().split("; skipped").next().unwrap_or_default().into()
    }

    /// What the pick costs, against the best option that we would have taken in its place.
    pub fn margin(&self) -> Option<String> {
        let best = self.best()?;
        let bill = format!("all the pending pods then cost {:.4} an hour", best.bill);
        let mut others = self.ranking.iter().filter(|option| !self.picks.contains(&option.group));
        Some(match others.find(|option| option.is_usable()) {
            Some(next) => {
                format!("{bill}, against {:.4} with the next best, {}", next.bill, next.group)
            }
            None => format!("{bill}, and no other option is usable"),
        })
    }

    /// What cluster-autoscaler is told.
    pub fn reply(&self) -> impl Iterator<Item = &Ranked> {
        self.ranking.iter().filter(|option| self.observed || self.picks.contains(&option.group))
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods = counted(self.pods, "pod");
        if self.observed {
            f.write_str("would have ")?;
        }
        if let Some(hold) = self.hold {
            let longest = brief(hold.until.after(self.at) + Duration::from_millis(999));
            return write!(f, "held {pods} for up to {longest}: {}", hold.cause);
        }
        let Some(best) = self.best() else {
            return f.write_str("nothing was on offer");
        };
        f.write_str("picked ")?;
        list(f, self.picks.iter(), " or ")?;
        let about = if best.price.basis == Basis::Estimated { "an estimated " } else { "" };
        write!(f, " for {pods}: {} × {about}{:.4}/h", best.nodes, best.price.hourly)?;
        if let Some(prepaid) = best.prepaid() {
            write!(f, ", with {prepaid}")?;
        }
        if !best.is_usable() {
            write!(f, ", as the likeliest to work though {}", best.health)?;
        }
        let others = self.ranking.iter().filter(|option| !self.picks.contains(&option.group));
        let mut skipped = others.filter(|option| option.is_passed_over()).peekable();
        if skipped.peek().is_some() {
            f.write_str("; skipped ")?;
            list(
                f,
                skipped.map(|option| format!("{} ({})", option.group, option.verdict())),
                ", ",
            )?;
        }
        Ok(())
    }
}

fn list(
    f: &mut fmt::Formatter<'_>,
    mut items: impl Iterator<Item: ToString>,
    joint: &str,
) -> fmt::Result {
    let shown: Vec<_> = items.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect();
    f.write_str(&shown.join(joint))?;
    match items.count() {
        0 => Ok(()),
        more => write!(f, "{joint}{more} more"),
    }
}
