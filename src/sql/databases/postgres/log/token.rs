//! Reads and writes the token of a position in PostgreSQL's log, which is a line of words.

use crate::sql::LogPosition;

/// What a position holds besides its offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token<'a> {
    /// The identity of the server whose log the position is in.
    pub server: &'a str,
    pub slot: &'a str,
    /// The ids of the publications that the slot is read through.
    pub publications: &'a str,
    /// It is `None` if the server has never been promoted, or has lost its history.
    pub promotion: Option<Promotion<'a>>,
}

/// Where a server last left its primary's log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promotion<'a> {
    pub offset: u64,
    /// The identity of the primary that it had followed until then.
    pub parent: &'a str,
}

impl<'a> Token<'a> {
    /// A word that is missing is empty, and so is not the name of anything.
    pub fn of(position: &'a LogPosition) -> Self {
        let mut words = position.token.split(' ');
        let [server, slot, publications, offset, parent] = [(); 5].map(|()| words.next().unwrap_or_default());
        Self { server, slot, publications, promotion: offset.parse().ok().map(|offset| Promotion { offset, parent }) }
    }

    pub fn at(self, offset: u64) -> LogPosition {
        let Self { server, slot, publications, promotion } = self;
        let promotion = promotion.map(|Promotion { offset, parent }| format!(" {offset} {parent}")).unwrap_or_default();
        LogPosition { offset, passed: 0, token: format!("{server} {slot} {publications}{promotion}").into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_exact() {
        let first = Token { server: "77/00000002/5", slot: "orders", publications: "1,2", promotion: None };
        let promoted = Token { promotion: Some(Promotion { offset: 48, parent: "77/00000001/5" }), ..first };
        for (token, stored) in
            [(first, "77/00000002/5 orders 1,2"), (promoted, "77/00000002/5 orders 1,2 48 77/00000001/5")]
        {
            assert_eq!(&*token.at(9).token, stored);
            assert_eq!(Token::of(&token.at(9)), token);
        }
    }
}
