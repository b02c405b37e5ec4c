//! How long each controller waits between its rounds. Those that an operator can set are in
//! `Settings`, and the pace of reading a picked group is each cloud's `round`.

use std::time::Duration;

/// A look at our own memory or disk costs no call, so only the delay that an operator notices counts.
pub const LOCAL: Duration = Duration::from_secs(1);
/// A new mode is the emergency stop, so it must not wait long.
pub const CONFIG_MAP: Duration = Duration::from_secs(2);
/// Checking selectors compares each with every group, and only a warning waits for it.
pub const SELECTORS: Duration = Duration::from_secs(5);
/// A standby takes over the interruption queue this fast, as a notice leaves only two minutes.
pub const QUEUE_STANDBY: Duration = Duration::from_millis(500);

// Reading the cloud.

/// On-demand prices rarely change, and their list is long.
pub const ON_DEMAND_PRICES: Duration = Duration::from_hours(12);
/// Other clusters of the account can use up a reservation that we count as free.
pub const RESERVATIONS: Duration = Duration::from_mins(1);
/// Azure asks that a score be kept for 15 to 30 minutes, and the other clouds' are no fresher.
pub const AVAILABILITY: Duration = Duration::from_mins(30);
/// Asking about every group at once would spend cluster-autoscaler's share of the API's rate.
pub const BETWEEN_AVAILABILITY_CALLS: Duration = Duration::from_secs(2);

// After a call has failed.

/// A broken watch misses Machines that fail and are deleted.
pub const WATCH_RETRY: Duration = Duration::from_secs(2);
/// Until the first discovery succeeds, there may be nothing to pick with.
pub const FIRST_DISCOVERY_RETRY: Duration = Duration::from_secs(3);
/// Each round of withdrawals lists Machines, which would add to a failing API server's load.
pub const WITHDRAWAL_RETRY: Duration = Duration::from_secs(4);
/// For the queue and the price lists, so that an API that fails at once is not called in a tight loop.
pub const RETRY: Duration = Duration::from_secs(5);
/// The wait for a price list doubles up to this, so that a mended permission is still noticed.
pub const LONGEST_PRICE_RETRY: Duration = Duration::from_mins(10);
/// Most roles may never read reservations, and each denial is an entry in an audit log.
pub const RESERVATIONS_DENIED: Duration = Duration::from_mins(30);

// Following cluster-autoscaler.

/// Its status and its Lease are read twice in each of its default loops, so that no loop is missed.
pub const AUTOSCALER_STATUS: Duration = Duration::from_secs(5);
/// Its flags change only with a new pod, and its priorities seldom.
pub const AUTOSCALER_POD: Duration = Duration::from_mins(1);
/// Its next loop must find priorities that leave out a group that has just failed.
pub const PUBLISH: Duration = Duration::from_secs(2);
/// A new publisher waits this long at most for its prices and the Nodes.
pub const FIRST_PRIORITIES: Duration = Duration::from_secs(90);
/// A controller that keeps putting its own priorities back is not to be raced.
pub const RETAKE_PRIORITIES: Duration = Duration::from_mins(1);

// Drains and decay.

/// No write is retried, so this is how long a lost one delays its drain.
pub const PLAN: Duration = Duration::from_secs(1);
/// After a write, a drain's next step is often due as soon as the watches show that write.
pub const PLAN_AFTER_WRITE: Duration = Duration::from_millis(250);
/// While nodes are held, a replica that takes over must find nearly the same decay curves.
pub const SAVE_PEAKS_HOLDING: Duration = Duration::from_secs(5);
/// While none is held, the curves follow demand, and storing each change would be a write a round.
pub const SAVE_PEAKS_IDLE: Duration = Duration::from_mins(1);
/// Reading our own image takes a list of pods, which each round would otherwise repeat.
pub const OWN_IMAGE_RETRY: Duration = Duration::from_secs(30);

// The ledger.

/// A lost pod takes at most this much of the report with it.
pub const LEDGER: Duration = Duration::from_secs(30);
/// At first, so that a report exists once the groups are read; and after a write that lost a race.
pub const LEDGER_SOON: Duration = Duration::from_secs(2);
