/// Builds a [`Value`](crate::Value) from JSON with Rust's expressions in it, which it borrows. A key is a string, a
/// variable, or an expression in parentheses.
#[macro_export]
macro_rules! json {
    // These two take one member or item at a time: `null` or a bracketed value if it is all there is, else an expression.
    (@members $map:ident) => {};
    (@members $map:ident $key:tt : $value:tt $(, $($rest:tt)*)?) => {
        $map.insert(::std::string::ToString::to_string(&$key), $crate::json!($value));
        $crate::json!(@members $map $($($rest)*)?);
    };
    (@members $map:ident $key:tt : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@members $map $key : ($value) $(, $($rest)*)?);
    };
    (@items [$($done:tt)*]) => { $crate::json!([$($done),*]) };
    (@items [$($done:tt)*] $item:tt $(, $($rest:tt)*)?) => { $crate::json!(@items [$($done)* $item] $($($rest)*)?) };
    (@items [$($done:tt)*] $item:expr $(, $($rest:tt)*)?) => { $crate::json!(@items [$($done)* $item] $($($rest)*)?) };

    (null) => { $crate::Value::Null };
    ([$($item:tt),* $(,)?]) => { $crate::Value::Array(::std::vec![$($crate::json!($item)),*]) };
    ([$($items:tt)*]) => { $crate::json!(@items [] $($items)*) };
    ({$($members:tt)*}) => {{
        #[allow(unused_mut)]
        let mut map = $crate::Map::new();
        $crate::json!(@members map $($members)*);
        $crate::Value::Object(map)
    }};
    ($value:expr) => { $crate::Value::from(&$value) };
}
