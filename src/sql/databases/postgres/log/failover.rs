//! Decides where a source goes on in the log of a promoted standby.

use super::connection::ReplicationConnection;
use crate::connector::Result;
use crate::sql::LogPosition;
use crate::sql::capture::log::LogStart;
use crate::sql::databases::postgres::endpoint::PostgresEndpoint;

pub const ANOTHER_SERVER: &str =
    "its database is on another server or timeline than before, as after a failover, a restore or an upgrade";
const IN_DOUBT: &str = "its slot is from before the last failover, and its offsets may be those of another standby";

/// Returns the identity of the server whose log the position is in.
pub fn server_of(position: &LogPosition) -> &str {
    position.token.split(' ').next().unwrap_or_default()
}

/// Goes on from `stored`, which is another server's position. A standby's copy of the `slot` is behind, so whatever both
/// servers have and has been published is passed over. A transaction that was half published starts again, since the next
/// one in this log may be another.
pub async fn go_on_after(
    endpoint: &PostgresEndpoint,
    slot_name: &str,
    mut slot: LogPosition,
    stored: &LogPosition,
) -> Result<LogStart> {
    let shared = Timelines::read(endpoint, server_of(&slot)).await?.shared_with(server_of(stored));
    slot.offset = slot.offset.max(stored.offset.min(shared.unwrap_or(0)));
    let warning = shared.map(|_| {
        format!("if the former primary comes back as a standby, drop its own slot {slot_name} there, or it keeps all its log")
    });
    Ok(LogStart { position: slot, gap: Some(ANOTHER_SERVER), warning })
}

/// Goes on from `reached`, which seems to be in the same log as the `slot`'s position.
pub async fn go_on(endpoint: &PostgresEndpoint, slot: &LogPosition, reached: LogPosition) -> Result<LogStart> {
    let is_in_doubt = slot.offset < reached.offset
        && Timelines::read(endpoint, server_of(slot)).await?.is_in_doubt(slot.offset, reached.offset);
    Ok(LogStart::new(LogPosition { token: slot.token.clone(), ..reached }, is_in_doubt.then_some(IN_DOUBT)))
}

/// The earlier timelines of one server.
struct Timelines {
    /// The identity that the server had on each, with the offset at which it left that one. The oldest comes first.
    left_at: Vec<(String, u64)>,
}

impl Timelines {
    async fn read(endpoint: &PostgresEndpoint, server: &str) -> Result<Self> {
        let timeline = server.split('/').nth(1).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let history = match timeline {
            Some(timeline @ 2..) => {
                ReplicationConnection::ask_once(endpoint, server, &format!("TIMELINE_HISTORY {timeline}")).await?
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
        Self { left_at: history.lines().filter_map(entry).collect() }
    }

    /// Returns the offset up to which this server has the log of the one with that identity, if it descends from that one.
    fn shared_with(&self, former: &str) -> Option<u64> {
        self.left_at.iter().find(|(identity, _)| identity == former).map(|(_, offset)| *offset)
    }

    /// Whether a reader has got past the last promotion, although this server's slot does not know of it. Two standbys
    /// that are promoted one after the other can take the same timeline, so the reader may have been on the other.
    fn is_in_doubt(&self, confirmed: u64, reached: u64) -> bool {
        self.left_at.last().is_some_and(|(_, promotion)| (confirmed..reached).contains(promotion))
    }
}

#[cfg(test)]
mod tests {
    use super::Timelines;

    fn after_two_promotions() -> Timelines {
        let history = "1\t0/30\tno recovery target specified\n\n# A comment\n10\t1/A0\tbefore 2026-01-01\n";
        Timelines::parse(history, "77/0000000B/5")
    }

    #[test]
    fn only_an_ancestor_with_the_same_database_shares_its_log() {
        let servers = ["77/00000001/5", "77/0000000A/5", "77/00000002/5", "78/00000001/5", "77/00000001/6"];
        let shared = servers.map(|server| after_two_promotions().shared_with(server));
        assert_eq!(shared, [Some(0x30), Some(0x1_0000_00A0), None, None, None]);
    }

    #[test]
    fn a_position_is_in_doubt_if_it_is_past_the_last_promotion_and_the_slot_is_not() {
        let (timelines, last) = (after_two_promotions(), 0x1_0000_00A0);
        let places = [(last, last + 1), (0, last + 1), (0, last), (last + 1, last + 2)];
        assert_eq!(places.map(|(slot, reader)| timelines.is_in_doubt(slot, reader)), [true, true, false, false]);
    }
}
