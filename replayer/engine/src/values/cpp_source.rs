//! Finds, in C++ source text, the methods of a class whose whole body is one `return`.

use std::ops::Range;

/// The words before a method's type that are no part of it.
const SPECIFIERS: [&str; 7] =
    ["inline", "constexpr", "static", "__host__", "__device__", "__forceinline__", "__inline__"];
/// A method with one of these words may not be the one that a call reaches.
const DISPATCHED: [&str; 2] = ["virtual", "override"];

/// A name, and the text of its type.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Declared {
    pub ty: String,
    pub name: String,
}

/// A method that only returns an expression.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Accessor {
    pub result: Declared,
    pub parameters: Vec<Declared>,
    pub returned: String,
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Source text without its comments, literals' contents and preprocessor lines, and with single spaces.
fn without_comments(text: &str) -> String {
    let (mut code, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(['/', '#', '"']) {
        code += &rest[..start];
        rest = &rest[start..];
        let through = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let (length, left) = match rest.as_bytes() {
            [b'/', b'/', ..] | [b'#', ..] => (through(1, "\n"), " "),
            [b'/', b'*', ..] => (through(2, "*/"), " "),
            [b'"', ..] if code.ends_with('\'') => (1, " "),
            [b'"', ..] => {
                let mut is_escaped = false;
                let ends = |letter| {
                    !std::mem::replace(&mut is_escaped, false) && {
                        is_escaped = letter == '\\';
                        letter == '"'
                    }
                };
                (rest[1..].find(ends).map_or(rest.len(), |at| at + 2), " \" ")
            }
            _ => (1, "/"),
        };
        code += left;
        rest = &rest[length..];
    }
    (code + rest).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The inside of the brackets that open at an offset.
fn enclosed(code: &str, start: usize, [open, close]: [u8; 2]) -> Option<Range<usize>> {
    let mut depth = 0usize;
    let length = code.as_bytes()[start..].iter().position(|byte| {
        depth = (depth + usize::from(*byte == open)).saturating_sub(usize::from(*byte == close));
        depth == 0
    })?;
    (length > 0).then_some(start + 1..start + length)
}

/// Where a word stands alone.
fn places_of<'a>(code: &'a str, word: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let is_alone =
        |at: &Range<usize>| !code[..at.start].ends_with(is_in_name) && !code[at.end..].starts_with(is_in_name);
    code.match_indices(word).map(|(start, _)| start..start + word.len()).filter(is_alone)
}

/// The bodies of the definitions of a class.
fn bodies<'a>(code: &'a str, class: &'a str) -> impl Iterator<Item = &'a str> {
    places_of(code, class).filter_map(|name| {
        let is_class = ["class", "struct"].iter().any(|keyword| code[..name.start].trim_end().ends_with(keyword));
        let open = name.end + code[name.end..].find(['{', ';', '(', ')', '='])?;
        Some(&code[enclosed(code, open, *b"{}").filter(|_| is_class)?])
    })
}

/// A parameter, or what comes before a method's brackets.
fn declared(text: &str) -> Declared {
    let text = text.split('=').next().unwrap_or_default().trim();
    let ty = text.trim_end_matches(is_in_name);
    let words: Vec<_> = ty.split_whitespace().filter(|word| !SPECIFIERS.contains(word)).collect();
    Declared { ty: words.join(" "), name: text[ty.len()..].to_owned() }
}

/// The method whose name lies at a place in some code: how many parameters it has, and itself if it is an accessor.
fn method_at(code: &str, name: Range<usize>) -> Option<(usize, Option<Accessor>)> {
    let list = enclosed(code, code.len() - code[name.end..].trim_start().len(), *b"()")?;
    let items = code[list.clone()].split(',').filter(|item| !matches!(item.trim(), "" | "void"));
    let parameters: Vec<_> = items.map(declared).collect();
    let head = code[..name.start].rsplit([';', '{', '}']).next().unwrap_or_default();
    let head = ["public", "protected", "private"].iter().fold(head, |head, label| {
        places_of(head, label).last().map_or(head, |at| head[at.end..].trim_start().trim_start_matches(':'))
    });
    let open = list.end + code[list.end..].find(['{', ';'])?;
    let around = [head, &code[list.end..open]];
    let is_dispatched = around.iter().any(|text| DISPATCHED.iter().any(|word| places_of(text, word).next().is_some()));
    let returned = enclosed(code, open, *b"{}").filter(|_| !is_dispatched).and_then(|body| {
        let returned = code[body].trim().strip_prefix("return")?.strip_suffix(';')?;
        (!returned.starts_with(is_in_name) && !returned.contains([';', '"', '='])).then(|| returned.trim().to_owned())
    });
    let result = declared(&format!("{head} _"));
    Some((parameters.len(), returned.map(|returned| Accessor { result, parameters, returned })))
}

/// Each method with a name that a source file has in the definition of a class: how many parameters it has, and itself if
/// it is an accessor.
pub(super) fn accessors_in(text: &str, class: &str, name: &str) -> Vec<(usize, Option<Accessor>)> {
    if class.is_empty() || !text.contains(class) {
        return Vec::new();
    }
    let (code, mut methods) = (without_comments(text).replace("operator ()", "operator()"), Vec::new());
    for body in bodies(&code, class) {
        let is_member = |at: &Range<usize>| {
            let count = |bracket| body[..at.start].matches(bracket).count();
            count('{') == count('}') && count('(') == count(')')
        };
        methods.extend(places_of(body, name).filter(is_member).filter_map(|at| method_at(body, at)));
    }
    methods
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"
        class Domain;
        struct Other { int x(int i) { return 7; } };
        class Domain : public Base<int> {
          public:  // x(int) is the place {
            inline Real_t& x(Index_t idx) { return m_x[idx] ; }
            void show() { puts("x(1) {\""); x(2); }
            virtual int kind() const { return m_kind; }
            int next() { return m_count++, 1; m_count = 0; }
            double operator () (int row, int column = 0) const { return m_x[row * m_width + column]; }
        };"#;

    fn returned(name: &str) -> Vec<Option<String>> {
        accessors_in(SOURCE, "Domain", name).into_iter().map(|(_, found)| found.map(|found| found.returned)).collect()
    }

    #[test]
    fn only_a_body_of_one_return_is_an_accessor() {
        let declared = |ty: &str, name: &str| Declared { ty: ty.to_owned(), name: name.to_owned() };
        let (result, parameters) = (declared("Real_t&", "_"), vec![declared("Index_t", "idx")]);
        let accessor = Accessor { result, parameters, returned: "m_x[idx]".to_owned() };
        assert_eq!(accessors_in(SOURCE, "Domain", "x"), [(1, Some(accessor))]);
        assert_eq!(returned("operator()"), [Some("m_x[row * m_width + column]".to_owned())]);
        assert_eq!([returned("kind"), returned("next"), returned("show")], [[None], [None], [None]]);
    }
}
