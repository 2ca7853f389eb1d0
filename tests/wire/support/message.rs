//! An HTTP/1 request or response, as it stood on the wire.

#[derive(Debug, Default)]
pub struct Message {
    /// The request line or the status line.
    pub line: String,
    pub headers: Vec<Field>,
    pub body: Vec<u8>,
    pub trailers: Vec<Field>,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub value: String,
}

impl Message {
    pub fn status(&self) -> u16 {
        let code = self.line.split(' ').nth(1);
        code.and_then(|code| code.parse().ok())
            .unwrap_or_else(|| panic!("not a status line: {:?}", self.line))
    }

    /// The value of a header that may stand at most once.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.headers.iter();
        let mut next = || fields.find(|field| field.name.eq_ignore_ascii_case(name));
        let field = next()?;
        assert!(next().is_none(), "{name} is repeated in {self:?}");
        Some(&field.value)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn closes(&self) -> bool {
        self.header("connection") == Some("close")
    }

    /// Checks for an answer on a poll route.
    #[track_caller]
    pub fn assert_poll_answer(&self, status: u16) {
        assert_eq!(self.status(), status, "{self:?}");
        assert_eq!(self.header("gitlab-ci-builds-polling"), Some("yes"));
    }

    /// Checks for Paddock's own 204.
    #[track_caller]
    pub fn assert_released(&self) {
        self.assert_poll_answer(204);
        assert_eq!(self.header("x-gitlab-last-update"), None);
    }
}
