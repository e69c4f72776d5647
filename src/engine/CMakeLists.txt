adverb_component(settings SOURCES setting_values.cpp settings.cpp USES adverb_os)
