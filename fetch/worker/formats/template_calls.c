#include "fetch/worker/formats/template_calls.h"

#include <string.h>

/* Each list has a space before and after every name. */
static const char repeatable[] =
	" " /* Go's keywords and functions */
	"and block break call continue define else end eq false ge gt html "
	"if index js le len lt ne nil not or print printf println range "
	"slice template true urlquery with "
	/* Sprig's */
	"abbrev abbrevboth add add1 add1f addf adler32sum all any append "
	"atoi b32dec b32enc b64dec b64enc base biggest buildCustomCert "
	"camelcase cat ceil chunk clean coalesce compact concat contains "
	"decryptAES deepCopy deepEqual default derivePassword dict dig dir "
	"div divf duration empty ext fail first float64 floor fromJson get "
	"has hasKey hasPrefix hasSuffix hello indent initial initials int "
	"int64 isAbs join kebabcase kindIs kindOf last list lower max maxf "
	"merge mergeOverwrite min minf mod mul mulf mustAppend mustChunk "
	"mustCompact mustDeepCopy mustFirst mustFromJson mustHas "
	"mustInitial mustLast mustMerge mustMergeOverwrite mustPrepend "
	"mustPush mustRegexFind mustRegexFindAll mustRegexMatch "
	"mustRegexReplaceAll mustRegexReplaceAllLiteral mustRegexSplit "
	"mustRest mustReverse mustSlice mustToJson mustToPrettyJson "
	"mustToRawJson mustUniq mustWithout nindent nospace omit osBase "
	"osClean osDir osExt osIsAbs pick pluck plural prepend push quote "
	"regexFind regexFindAll regexMatch regexQuoteMeta regexReplaceAll "
	"regexReplaceAllLiteral regexSplit repeat replace rest reverse "
	"round semver semverCompare seq set sha1sum sha256sum sha512sum "
	"snakecase sortAlpha split splitList splitn squote sub subf substr "
	"swapcase ternary title toDecimal toJson toPrettyJson toRawJson "
	"toString toStrings trim trimAll trimPrefix trimSuffix trimall "
	"trunc tuple typeIs typeIsLike typeOf uniq unset until untilStep "
	"untitle upper urlJoin urlParse without wrap wrapWith "
	/* Helm's */
	"durationDays durationHours durationMicroseconds "
	"durationMilliseconds durationMinutes durationNanoseconds "
	"durationRoundTo durationSeconds durationTruncateTo durationWeeks "
	"fromJsonArray fromToml fromYaml fromYamlArray include "
	"mustToDuration mustToToml mustToYaml required toToml toYaml "
	"toYamlPretty tpl ";

static const struct {
	const char *depends_on;
	const char *names;
} varying[] = {
	{ "randomness",
	  " bcrypt encryptAES genCA genCAWithKey genPrivateKey "
	  "genSelfSignedCert genSelfSignedCertWithKey genSignedCert "
	  "genSignedCertWithKey htpasswd randAlpha randAlphaNum randAscii "
	  "randBytes randInt randNumeric shuffle uuidv4 " },
	/* Sprig takes anything that is not a date for the present time. */
	{ "the clock or the time zone",
	  " ago date dateInZone dateModify date_in_zone date_modify "
	  "durationRound htmlDate htmlDateInZone mustDateModify mustToDate "
	  "must_date_modify now toDate unixEpoch " },
	{ "the order of a map", " keys values " },
	{ "DNS", " getHostByName " },
	{ "a cluster", " lookup " },
	{ "the environment", " env expandenv " },
};

struct lexer {
	struct template_calls *calls;
	const char *at;
	const char *end;
	bool is_template;
};

static bool is_in(const char *list, const char *name)
{
	g_autofree char *spaced = g_strconcat(" ", name, " ", NULL);

	return strstr(list, spaced) != NULL;
}

/* Takes over description. */
static void note_varying(struct lexer *lexer, char *description)
{
	if (lexer->calls->varying)
		g_free(description);
	else
		lexer->calls->varying = description;
}

static void note_function(struct lexer *lexer, const char *name)
{
	lexer->calls->tpl |= g_str_equal(name, "tpl");
	if (is_in(repeatable, name))
		return;

	for (size_t i = 0; i < G_N_ELEMENTS(varying); i++)
		if (is_in(varying[i].names, name))
			note_varying(
				lexer,
				g_strdup_printf("calls %s, which depends on %s",
						name, varying[i].depends_on));
	if (lexer->is_template)
		note_varying(lexer,
			     g_strdup_printf(
				     "calls %.40s, which chartfs does not know",
				     name));
}

static void note_field(struct lexer *lexer, const char *name)
{
	lexer->calls->by_base_name |= is_in(" AsConfig AsSecrets ", name);

	/* Helm 2 has .Release.Time. */
	if (g_str_equal(name, "Time"))
		note_varying(lexer, g_strdup("reads .Time"));
}

static bool looks_at(const struct lexer *lexer, const char *text)
{
	return (size_t)(lexer->end - lexer->at) >= strlen(text) &&
	       memcmp(lexer->at, text, strlen(text)) == 0;
}

/* Returns false, at the end, if text does not come. */
static bool skip_past(struct lexer *lexer, const char *text)
{
	const char *found =
		memmem(lexer->at, lexer->end - lexer->at, text, strlen(text));

	lexer->at = found ? found + strlen(text) : lexer->end;
	return found != NULL;
}

static bool is_word_byte(char c)
{
	return g_ascii_isalnum(c) || c == '_' || (unsigned char)c >= 0x80;
}

static char *read_word(struct lexer *lexer)
{
	const char *start = lexer->at;

	while (lexer->at < lexer->end && is_word_byte(*lexer->at))
		lexer->at++;
	return g_strndup(start, lexer->at - start);
}

/* Whether a format has %p, with or without flags and a width. */
static bool has_address_verb(const char *at, const char *end)
{
	bool in_verb = false;

	for (; at < end; at++) {
		if (in_verb && *at == 'p')
			return true;
		in_verb = *at == '%' ||
			  (in_verb && strchr("#+-.*[]0123456789", *at));
	}
	return false;
}

/* Starts after the opening quote. */
static void read_string(struct lexer *lexer, char quote)
{
	const char *start = lexer->at;

	while (lexer->at < lexer->end && *lexer->at != quote) {
		bool escapes = *lexer->at++ == '\\' && quote != '`';
		lexer->at += escapes && lexer->at < lexer->end;
	}
	if (has_address_verb(start, lexer->at))
		note_varying(lexer, g_strdup("may print an address, with %p"));
	lexer->at += lexer->at < lexer->end;
}

/* Returns false where the action ends, or Go would reject it. */
static bool read_token(struct lexer *lexer)
{
	char first = *lexer->at;
	if (is_word_byte(first)) {
		g_autofree char *word = read_word(lexer);

		if (!g_ascii_isdigit(first))
			note_function(lexer, word);
		return true;
	}

	lexer->at++;
	if (first == '.' || first == '$') {
		g_autofree char *word = read_word(lexer);

		if (first == '.')
			note_field(lexer, word);
	} else if (first == '"' || first == '`' || first == '\'') {
		read_string(lexer, first);
	}
	return first != '}' && first != '{' && first != '\\';
}

/* Starts after the "{{". */
static void read_action(struct lexer *lexer)
{
	/* A dash and one space trim the text before. A comment may follow. */
	if (lexer->end - lexer->at >= 2 && lexer->at[0] == '-' &&
	    g_ascii_isspace(lexer->at[1]))
		lexer->at += 2;
	if (looks_at(lexer, "/*")) {
		lexer->at += strlen("/*");
		if (lexer->is_template)
			skip_past(lexer, "*/");
		return;
	}
	while (lexer->at < lexer->end && read_token(lexer))
		;
}

void template_calls_read(struct template_calls *calls, const char *text,
			 size_t size)
{
	struct lexer lexer = { calls, text, text + size, .is_template = true };

	while (size > 0 && skip_past(&lexer, "{{"))
		read_action(&lexer);
}

/* An action may start anywhere, even in another's string or comment. */
static void skim(struct template_calls *calls, const char *text, size_t size)
{
	struct lexer lexer = { calls, text, text + size, .is_template = false };

	while (size > 0 && skip_past(&lexer, "{{")) {
		struct lexer action = lexer;

		read_action(&action);
		lexer.at--;
	}
}

/* An escaped letter among those in spaces stands for white space. */
static void skim_unescaped(struct template_calls *calls, const char *text,
			   size_t size, const char *spaces)
{
	g_autoptr(GString) plain = g_string_sized_new(size);

	for (size_t i = 0; i < size; i++) {
		bool is_escaped = text[i] == '\\' && i + 1 < size;

		i += is_escaped;
		g_string_append_c(plain, is_escaped && strchr(spaces, text[i])
						 ? ' '
						 : text[i]);
	}
	skim(calls, plain->str, plain->len);
}

void template_calls_skim(struct template_calls *calls, const char *text,
			 size_t size)
{
	skim(calls, text, size);
	if (size == 0 || !memchr(text, '\\', size))
		return;

	/* A value of --set loses its escapes first; so do Go's and JSON's. */
	skim_unescaped(calls, text, size, "");
	skim_unescaped(calls, text, size, "nrt");
}
