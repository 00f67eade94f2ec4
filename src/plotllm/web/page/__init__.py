"""The page: a stage that draws the object, beside a conversation about it."""
