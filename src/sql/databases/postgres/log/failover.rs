//! Decides where a source goes on in the log of a promoted standby.

use super::connection::ReplicationConnection;
use super::token::{Promotion, Token};
use crate::connector::Result;
use crate::sql::LogPosition;
use crate::sql::capture::log::{LogStart, SKIPPED_ELSEWHERE};
use crate::sql::databases::postgres::endpoint::PostgresEndpoint;

pub const ANOTHER_SERVER: &str =
    "its database is on another server or timeline than before, as after a failover, a restore or an upgrade";
const ANOTHER_STANDBY: &str = "its offsets may be those of another standby that was promoted to the same timeline";
/// A server can run without the history of its timeline, as after some restores.
const NO_SUCH_FILE: &str = "(SQLSTATE 58P01)";

/// The timelines of one server, of which the oldest comes first and the present one last.
pub struct Timelines(Vec<Timeline>);

struct Timeline {
    /// The identity that a server has on it.
    server: String,
    /// Where it began, unless it is the first, and where it was left.
    promotion: Option<u64>,
    end: u64,
}

/// Where a server's log parts from the one that a source has read.
pub struct Parting {
    /// It is 0 if the two logs have nothing in common.
    offset: u64,
    cause: &'static str,
}

impl Parting {
    /// Moves `start`, which is the slot's position, past all that both logs have and that was published up to `stored`. A
    /// transaction that was half published starts again, since the next one in this log may be another.
    pub fn go_on(&self, mut start: LogStart, stored: &LogPosition, slot: &str) -> LogStart {
        let wanted = stored.offset.min(self.offset);
        let cause = if start.position.offset > wanted { SKIPPED_ELSEWHERE } else { self.cause };
        start.position.offset = start.position.offset.max(wanted);
        if self.offset > 0 {
            start.warnings.push(format!(
                "if the former primary comes back as a standby, and has a slot {slot} that is not synced, drop it there, or it \
                 keeps all its log"
            ));
        }
        LogStart { gap: Some(cause), ..start }
    }
}

impl Timelines {
    pub async fn read(endpoint: &PostgresEndpoint, server: &str) -> Result<Self> {
        let history = match server.split('/').nth(1).and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
            Some(timeline @ 2..) => {
                match ReplicationConnection::ask_once(endpoint, server, &format!("TIMELINE_HISTORY {timeline}")).await {
                    Err(error) if error.message.contains(NO_SUCH_FILE) => String::new(),
                    answer => answer?,
                }
            }
            _ => String::new(),
        };
        Ok(Self::parse(&history, server))
    }

    /// Each line of a history has a timeline, the place at which it was left, and the reason.
    fn parse(history: &str, server: &str) -> Self {
        let entry = |line: &str| {
            let (mut words, mut identity) = (line.split_whitespace(), server.split('/'));
            let (timeline, (high, low)) = (words.next()?.parse::<u32>().ok()?, words.next()?.split_once('/')?);
            let offset = u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?;
            Some((format!("{}/{timeline:08X}/{}", identity.next()?, identity.next_back()?), offset))
        };
        let (ends, mut last_end) = (history.lines().filter_map(entry).chain([(server.to_owned(), u64::MAX)]), None);
        Self(ends.map(|(server, end)| Timeline { server, promotion: last_end.replace(end), end }).collect())
    }

    pub fn last_promotion(&self) -> Option<Promotion<'_>> {
        self.0.iter().nth_back(1).map(|parent| Promotion { offset: parent.end, parent: &parent.server })
    }

    fn find(&self, server: &str) -> Option<&Timeline> {
        self.0.iter().find(|timeline| timeline.server == server)
    }

    /// Returns where this server's log parts from that of `stored`. The slot is at `confirmed`, and the log ends at `end`.
    ///
    /// It returns `None` if the logs are the same. It does so too for a former primary that was put back from an old copy
    /// of its files, and has yet to reach that place.
    pub fn parting(&self, stored: &LogPosition, confirmed: u64, end: u64) -> Option<Parting> {
        self.parting_by_history(stored, confirmed).filter(|parting| parting.offset.min(stored.offset) <= end)
    }

    /// Two standbys that are promoted one after the other can take the same timeline. If they do so at the same place, the
    /// only sign is that the source has got past that place and this slot has not.
    fn parting_by_history(&self, stored: &LogPosition, confirmed: u64) -> Option<Parting> {
        let Token { server, promotion, .. } = Token::of(stored);
        let Some(timeline) = self.find(server) else {
            // This server may be the former primary, or another of its standbys.
            let shared = promotion.and_then(|there| Some(self.find(there.parent)?.end.min(there.offset)));
            return Some(Parting { offset: shared.unwrap_or(0), cause: ANOTHER_SERVER });
        };
        let is_present = timeline.end == u64::MAX;
        let offset = match (timeline.promotion, promotion.map(|there| there.offset)) {
            (Some(here), Some(there)) if here != there => here.min(there),
            (Some(here), _) if is_present && (confirmed..stored.offset).contains(&here) => here,
            _ if is_present => return None,
            _ => timeline.end,
        };
        Some(Parting { offset, cause: if is_present { ANOTHER_STANDBY } else { ANOTHER_SERVER } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks a server that has left timeline 1 at 48, and timeline 10 at 160.
    fn parting(server: &str, origin: &str, offset: u64, confirmed: u64) -> Option<u64> {
        let history = "1\t0/30\tno recovery target specified\n\n# A comment\n10\t0/A0\tbefore 2026-01-01\n";
        let stored = LogPosition { offset, passed: 0, token: format!("{server} slot 1,2 {origin}").into() };
        Timelines::parse(history, "77/0000000B/5").parting(&stored, confirmed, 500).map(|parting| parting.offset)
    }

    #[test]
    fn a_former_primary_that_has_yet_to_reach_the_promotion_has_not_parted() {
        let origins = ["500 77/0000000B/5", "501 77/0000000B/5"];
        assert_eq!(origins.map(|origin| parting("77/0000000C/5", origin, 900, 10)), [Some(500), None]);
    }

    #[test]
    fn only_an_ancestor_with_the_same_database_shares_its_log() {
        let servers = ["77/00000001/5", "77/0000000A/5", "77/00000002/5", "78/00000001/5", "77/00000001/6"];
        assert_eq!(servers.map(|server| parting(server, "", 200, 10)), [48, 160, 0, 0, 0].map(Some));
    }

    #[test]
    fn a_timeline_that_left_one_of_the_server_s_shares_the_log_up_to_there() {
        let origins = ["170 77/0000000B/5", "170 77/0000000A/5", "100 77/0000000A/5", "100 77/00000002/5"];
        assert_eq!(origins.map(|origin| parting("77/0000000C/5", origin, 200, 10)), [170, 160, 100, 0].map(Some));
    }

    #[test]
    fn a_timeline_that_began_elsewhere_is_another_one() {
        assert_eq!(["100", "170"].map(|there| parting("77/0000000B/5", there, 200, 200)), [Some(100), Some(160)]);
        assert_eq!(["40", "48"].map(|there| parting("77/0000000A/5", there, 200, 10)), [Some(40), Some(160)]);
    }

    #[test]
    fn a_position_is_in_doubt_if_it_is_past_the_last_promotion_and_the_slot_is_not() {
        let partings = [(161, 160), (161, 0), (160, 0), (162, 161)]
            .map(|(offset, confirmed)| parting("77/0000000B/5", "160", offset, confirmed));
        assert_eq!(partings, [Some(160), Some(160), None, None]);
    }

    #[test]
    fn a_place_has_two_halves() {
        let promotion = Promotion { offset: 0x2_0000_00A0, parent: "77/00000001/5" };
        assert_eq!(Timelines::parse("1\t2/A0\t", "77/00000002/5").last_promotion(), Some(promotion));
    }
}
