//! What is worth telling an operator, in the words of the log and the demo.

use std::{fmt, sync::Arc, time::Duration};

use super::Decision;
use crate::{
    model::{GroupId, LaunchFailure, Scope, brief},
    policy::pricing::Basis,
};

/// Groups listed by name in one line.
const MOST_NAMED: usize = 4;

#[derive(Clone, Debug)]
pub enum Notice {
    Replied(Arc<Decision>),
    Failed { group: GroupId, failure: LaunchFailure, skipped_for: Option<Duration> },
    BackoffEnded(Scope),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replied(decision) => decision.fmt(f),
            Self::Failed { group, failure, skipped_for } => {
                write!(f, "{group} failed to launch ({})", failure.diagnosis.class)?;
                if let Some(skipped_for) = skipped_for {
                    write!(f, " and is skipped for {}", brief(*skipped_for))?;
                }
                write!(f, ": {}", failure.message)
            }
            Self::BackoffEnded(scope) => write!(f, "the backoff on {scope} has ended"),
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(best) = self.best() else {
            return f.write_str("nothing was on offer");
        };
        f.write_str("picked ")?;
        list(f, self.reply.iter().map(|(group, _)| group), " or ")?;
        let about = if best.price.basis == Basis::Estimated { "an estimated " } else { "" };
        write!(f, " for {} pods: {} × {about}{:.4}/h", self.pods, best.nodes, best.price.hourly)?;
        if !best.is_usable() {
            write!(f, ", as the likeliest to work though {}", best.verdict)?;
        }
        let mut skipped = self
            .ranking
            .iter()
            .filter(|one| one.is_passed_over() && !self.names(&one.group))
            .peekable();
        if skipped.peek().is_some() {
            f.write_str("; skipped ")?;
            list(f, skipped.map(|one| format!("{} ({})", one.group, one.verdict.name())), ", ")?;
        }
        Ok(())
    }
}

fn list(
    f: &mut fmt::Formatter<'_>,
    mut items: impl Iterator<Item: ToString>,
    joint: &str,
) -> fmt::Result {
    let shown: Vec<_> = items.by_ref().take(MOST_NAMED).map(|item| item.to_string()).collect();
    f.write_str(&shown.join(joint))?;
    match items.count() {
        0 => Ok(()),
        more => write!(f, "{joint}{more} more"),
    }
}
