//! What befell a deployment that the harness does not control. These types are the saved format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::table::{Cell, Row, Section, Table};
use super::{Case, Seconds};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub at: Seconds,
    pub event: Event,
    /// The pod's address, or the text of a note.
    pub subject: String,
    /// From then until a pod served at that address again.
    pub back_after: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A pod began its drain.
    Drained,
    /// A pod went away, and no drain was seen.
    Stopped,
    /// A pod gave no answer for a while, and then the same process did again.
    Stalled,
    /// A pod appeared at a new address.
    Started,
    Note,
}

impl Mark {
    pub fn is_restart(&self) -> bool {
        matches!(self.event, Event::Drained | Event::Stopped)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = &self.subject;
        match self.event {
            Event::Drained => write!(f, "Pod {subject} began to drain"),
            Event::Stopped => write!(f, "Pod {subject} stopped"),
            Event::Stalled => write!(f, "Pod {subject} paused or could not be reached"),
            Event::Started => write!(f, "Pod {subject} started"),
            Event::Note => f.write_str(subject),
        }
    }
}

impl Case {
    /// The marks, numbered as on the timeline.
    pub(super) fn events(&self) -> Option<Table> {
        let row = |(place, mark): (usize, &Mark)| {
            let next = self.marks.get(place + 1);
            let failed = (self.observed.timeline.iter())
                .filter(|it| mark.at < it.at && next.is_none_or(|next| it.at <= next.at))
                .map(|sample| sample.requests.failed());
            Row {
                label: format!("{}. {mark}", place + 1),
                cells: vec![
                    Cell::plain(mark.at),
                    Cell::optional(mark.back_after),
                    Cell::fault(failed.sum()),
                ],
            }
        };
        let headings = [
            "Event",
            "At",
            "Back after",
            "Failed requests before the next event",
        ];
        (!self.marks.is_empty()).then(|| Table {
            title: format!("What happened in “{}”", self.title),
            headings: headings.map(str::to_owned).into(),
            sections: vec![Section {
                title: String::new(),
                rows: self.marks.iter().enumerate().map(row).collect(),
            }],
        })
    }
}
