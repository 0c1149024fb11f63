"""What a column's name says about it, in English and Korean."""

import re
import unicodedata

_NUMBERED = r"(?:id|ids|no|nr|nbr|num|number|key|code|cd|identifier|uid|uuid|guid|sn)"
_PATIENT = r"(?:patient|pat|pt|ptnt|person|subject|subj|member|participant|client|bene|beneficiary)"
_STAFF = (
    r"(?:doctor|\w*dr|physician|provider|surgeon|nurse|staff|attending|consultant|clinician"
    "|caregiver|operator|user|gp|pcp)"
)
_KIN = "(?:guardian|contact|kin|nok|mother|father|spouse)"
_PERSON = rf"(?:{_PATIENT}|{_STAFF}|{_KIN}|first|last|full|given|family|middle|maiden|nick|sur|f|l)"

# English topics match whole words. Korean has no spaces to go by, so its topics match anywhere.
_TOPICS = {
    "patient": (
        # PT alone is a prothrombin time.
        rf"{_PATIENT} ?{_NUMBERED}|^(?!pt$){_PATIENT}$|^pid$|usubjid|uniquepid|mrn|empi|mpi"
        r"|(?:chart|medical record|med rec|hosp(?:ital)?|unit|nhs) ?(?:no|nbr|num|number)"
        r"|indi dscm no|person source value",
        "(?:환자|대상자|개인|수진자|가입자|회원) ?(?:고유|식별|일련|대체|등록)? ?"
        "(?:번호|id|no|코드|키|아이디)"
        "|^등록 ?번호|차트 ?번호|병록 ?번호|의무기록 ?번호",
    ),
    "study number": (
        rf"^(?:record|study|case|reg|registry|research|anon\w*|pseudo|enrol\w*|random\w*)"
        rf" ?{_NUMBERED}$|^[eirs]?id$|^case$|^pseudonym$",
        "(?:연구|증례|스크리닝|익명) ?(?:번호|id|코드)",
    ),
    "key": (
        r"id|ids|no$|nbr$|number$|num$|key$|uid|uuid|guid|identifier|^index$|idx|rowid|recordid|^row$"
        r"|unnamed|serial|accession|npi|csn|^bed$|^room$|\w*(?:enc|encounter|visit|stay|case|claim"
        r"|study|adm|admission|hospital|ward|unit|provider|order|event|appointment|staff)id",
        "번호|아이디|연번|순번|^병실$|^침상$",
    ),
    "personal number": (
        r"ssn|social security|rrn|jumin|resident (?:registration|no|number|id)|national id|passport"
        r"|licen[cs]e|account (?:no|number)|policy (?:no|number)|drivers",
        "주민 ?(?:등록)? ?번호|여권|면허|계좌|증번호",
    ),
    "contact": (
        r"phone|telephone|tel|mobile|cellphone|fax|e ?mail|hp|contact (?:no|number)",
        "전화|연락처|휴대폰|핸드폰|이메일|팩스",
    ),
    "name": (
        rf"{_PERSON}(?: s)? ?(?:name|nm)|^names?$|^(?:first|last|maiden)$|forename|initials|^inits$"
        r"|^(?:guardian|nok|next of kin)$",
        "성명|이름|성함|이니셜|(?:환자|수진자|보호자|의사)명|^보호자$",
    ),
    "staff": (
        rf"^(?:(?:attending|referring|admitting|treating) )?(?!\w+dr$){_STAFF}$"
        rf"|(?!\w*addr){_STAFF} ?(?:id|no|number|npi)$|(?:entered|signed|created|reviewed) by",
        "주치의|담당의|진료의|집도의|담당 ?(?:교수|간호사|자)|입력자|작성자",
    ),
    "address": (r"address|addr|street", "주소"),
    "coordinates": (r"lat|lon|lng|latitude|longitude", "^위도|^경도$"),
    "free text": (r"notes?|comments?|remarks?|memo|narrative|free text", "메모|비고|소견|특이사항"),
    "sex": (r"\w{0,3}(?:sex|gende?r)(?:cd)?|male|female", "성별"),
    "age": (
        r"(?:pt|pat|patient|adm|dx|diag|op|onset)?age(?:grp|group|cat|band|dx|diag|adm\w*|at\w+)?"
        r"|\w*age(?:yrs?|years)|^(?:yrs|years)$",
        "나이|연령",
    ),
    "short unit": (r"days?|weeks?|months?|gestational|gest", "개월|일령|주수"),
    "birth": (
        r"(?:pt|pat)?dob|d o b|birth(?:date|day|year|yr|dt)?|born|dateofbirth"
        r"|brth\w*|brdy|bth|bdate|yob",
        "생년|생일|출생",
    ),
    "part of a date": (r"month$|month of \w+|day of birth|birth day$", "(?<![개년])월$"),
    "date": (
        r"\w*date|\w{2,}dat|\w*dtc?|dttm|datetime|timestamp|(?:pt|pat)?dob|d o b|dod|ymd|yob"
        r"|birthday|\w*year$|\w*yr$|year of \w+",
        "일자|일시|날짜|년월|연도|년도|생년|(?:입원|퇴원|내원|진료|방문|수술|검사|진단|사망|생)일$",
    ),
    "zip": (r"zip\w*|postal\w*|post ?code", "우편"),
    "place": (
        r"city|town|county|state|province|region|district|country|borough|municipality|residence"
        r"|birthplace|neighbou?rhood|suburb|village|tract|fips|sido|sigungu"
        r"|^(?:hospital|(?:care )?site|facility|cent(?:er|re)|location) ?(?:id|code|name)?$"
        r"|facility (?:id|code|name)$",
        "지역|거주|시도|시군구|읍면동|도시|국가|출생지",
    ),
    "demographic": (
        r"(?:pt)?race?(?:cat|cd)|race|ethnic\w*|marital|language|nationality|education|occupation",
        "인종|민족|국적|결혼|혼인|학력|직업",
    ),
    "diagnosis": (
        r"(?<!\bat )(?<!\bto )(?<!since )(?<!from )(?:diag|diagnos[ie]s\w*|\w*dx)|dgns|icd\w*|kcd"
        r"|sick|disease (?:code|name)|^disease$|condition (?:code|source|concept)"
        r"|^(?:medical )?condition$",
        "진단(?! ?(?:시|당시|후))|상병|질병 ?코드|병명|질환 ?코드",
    ),
    "concept": (
        r"concept|item\w*|drug|test|product|procedure|loinc|ndc|atc",
        "약품|검사|처방|수가",
    ),
    "amount": (
        r"costs?|charges?|price|amount|amt|fees?|paid|payment|income|salary|platelets?|plt|wbc",
        "금액|[료제원]비$|비용|부담금|혈소판",
    ),
    "count": (r"number|num|n|count|cnt|total|seq|rank|priority", "수$|순위|순번"),
    "code": (
        r"id|code|cd|type|class|category|status|group|grp|age g|cpt|hcpcs|\w*drg",
        "코드|구분|유형|종류|분류|상태|그룹",
    ),
    "version": (r"version|ver|revision|flag|type", "버전"),
    "sensitive": (
        r"hiv|aids|std|sti|hepatitis|psych\w*|mental|suicid\w*|smok\w*|tobacco|alcohol|substance"
        r"|pregnan\w*|abortion|religion|income|salary|insurance|genetic",
        "흡연|음주|정신|임신|종교|소득|보험|유전|장애",
    ),
    "death": (
        r"death\w*|\w*death|dead|died|dod|dth|deceased|expired?|mortality|surviv\w*|alive",
        "사망|생존",
    ),
    "end of stay": (
        r"length of stay|los|disch\w*|\w*discharge\w*|disposition",
        "퇴원|재원|입원 ?(?:일수|기간)",
    ),
}


def topics(name: str) -> frozenset[str]:
    """The topics that a column's name touches, such as `age`, `patient` or `contact`."""
    name = unicodedata.normalize("NFKC", name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+", " ", name)
    words = " ".join(re.sub(r"(?<=[가-힣])(?=[A-Za-z])", " ", words).lower().split())
    return frozenset(
        topic
        for topic, (english, korean) in _TOPICS.items()
        if re.search(rf"\b(?:{english})\b|{korean}", words)
    )
